-- The share that succeeded, with its 95% interval, by the `policy` in their metadata.
SELECT metadata ->> 'policy' AS policy, unnest(success_figures(score, reviewed_score, reward, success_score))
FROM outcomes LEFT JOIN (SELECT episode_id, reward FROM outcome_rewards) USING (episode_id)
GROUP BY 1 ORDER BY 1
