-- The reasons given for failed and suboptimal time, the longest first.
SELECT
    quality,
    rationale,
    count(DISTINCT episode_id) AS episodes,
    round(sum(end_s - start_s), 1) AS seconds
FROM dense_rewards
WHERE quality < 3
GROUP BY ALL
ORDER BY quality, seconds DESC, rationale
