-- Clips whose caption contains the given text, ignoring case: `--set text=mug`.
SELECT episode_id, round(start_s, 2) AS start_s, round(end_s, 2) AS end_s, caption, worst_quality
FROM clips
WHERE contains(lower(caption), lower(coalesce(getvariable('text'), '')))
ORDER BY episode_id, start_s
