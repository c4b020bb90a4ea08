-- Failures by dataset, step and reason, with one example each.
SELECT
    dataset,
    step,
    failures.status AS reason,
    count(DISTINCT episode_id) AS episodes,
    min(episode_id || ': ' || failures.error) AS example
FROM failures
JOIN episodes USING (episode_id)
GROUP BY ALL
ORDER BY ALL
