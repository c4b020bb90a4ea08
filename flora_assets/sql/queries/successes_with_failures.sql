-- Episodes that scored 4 or 5 but contain failures, with the most failure time first.
SELECT
    episode_id,
    score,
    round(sum(end_s - start_s), 2) AS failure_s,
    list(dense.rationale ORDER BY start_s) AS rationales
FROM outcomes
JOIN corrected_dense_rewards AS dense USING (episode_id)
WHERE score >= 4 AND quality = 1
GROUP BY ALL
ORDER BY failure_s DESC, episode_id
