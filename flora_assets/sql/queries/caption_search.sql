-- Clips whose caption or rationales contain the given text, ignoring case: `--set text=mug`.
SELECT episode_id, round(start_s, 2) AS start_s, round(end_s, 2) AS end_s, caption, worst_quality,
       rationales
FROM clips
WHERE contains(
    lower(concat_ws(chr(10), caption, array_to_string(rationales, chr(10)))),
    lower(coalesce(getvariable('text'), ''))
)
ORDER BY episode_id, start_s
