-- The share that scored 4 or 5, with its 95% interval, by the `policy` in their metadata.
SELECT
    metadata ->> 'policy' AS policy,
    count(score) AS episodes,
    round(avg((score >= 4)::INT), 3) AS success_rate,
    round(avg(coalesce((reviewed_score - 1) / 4, reward)), 3) AS mean_reward,
    count(*) - count(score) AS unscored,
    wilson(sum((score >= 4)::INT), count(score), -1.96) AS low,
    wilson(sum((score >= 4)::INT), count(score), 1.96) AS high
FROM outcomes
LEFT JOIN (SELECT episode_id, reward FROM outcome_rewards) USING (episode_id)
GROUP BY 1
ORDER BY 1
