-- Failed and suboptimal time by failure mode, the longest first, with the commonest rationale.
SELECT
    quality,
    mode(rationale ORDER BY rationale) AS rationale,
    count(DISTINCT episode_id) AS episodes,
    round(sum(end_s - start_s), 1) AS seconds,
    mode
FROM failure_modes
GROUP BY quality, mode
ORDER BY quality, seconds DESC, mode
