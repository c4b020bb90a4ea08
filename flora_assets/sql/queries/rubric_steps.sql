-- Each rubric step's mean points, and the share of episodes that scored zero on it.
SELECT rubric, step, count(*) AS episodes, round(avg(points), 3) AS mean_points,
       round(avg((points = 0)::INT), 3) AS zero_share
FROM (
    SELECT rubric, unnest(step_scores) AS points, generate_subscripts(step_scores, 1) AS step
    FROM rubric_rewards
)
GROUP BY ALL
ORDER BY rubric, step
