-- Captions, rationales and answers that contain the given text, ignoring case: `--set text=slip`.
SELECT episode_id, round(start_s, 2) AS start_s, round(end_s, 2) AS end_s, label, text
FROM (
    SELECT episode_id, start_s, end_s, 'captions' AS label, caption AS text FROM clips
    UNION ALL SELECT episode_id, start_s, end_s, 'dense', rationale FROM dense_rewards
    UNION ALL SELECT episode_id, NULL, NULL, 'outcome', rationale FROM outcome_rewards
    UNION ALL SELECT episode_id, NULL, NULL, question, value FROM answers
)
WHERE contains(lower(text), lower(coalesce(getvariable('text'), '')))
ORDER BY episode_id, start_s, label
