-- Clips and hours by skill, embodiment and worst quality.
SELECT
    skill,
    embodiment,
    coalesce(['failure', 'suboptimal', 'normal'][worst_quality], 'unknown') AS quality,
    count(*) AS clips,
    sum(duration_s) / 3600 AS hours,
    sum(if(passed_checks, 0, duration_s)) / 3600 AS held_hours
FROM clips
WHERE status = 'ok'
GROUP BY skill, embodiment, worst_quality
ORDER BY hours DESC, skill, embodiment, quality
