-- The episodes that may be examples for a dataset's tasks, with their imported labels, or those of
-- a pilot that is trusted. Reviewers' corrections are applied afterwards.
WITH related AS MATERIALIZED (
    SELECT episode_id, recording_id, batch_id, revision, dataset, task, embodiment, duration_s
    FROM episodes
    WHERE status = 'ok' AND (
        dataset = $dataset OR task IN (SELECT unnest($tasks::TEXT[]))
        OR task IN (SELECT task FROM episodes WHERE dataset = $dataset)
    )
),
piloted AS (
    SELECT episode_id FROM related
    WHERE recording_id IN (SELECT unnest($piloted::TEXT[])) OR batch_id IN (SELECT unnest($piloted::TEXT[]))
),
actions AS (
    SELECT episode_id,
           list({segment_id: segment_id, start_s: start_s, end_s: end_s, caption: caption} ORDER BY start_s, end_s)
               AS actions
    FROM (
        FROM segments
        WHERE origin = 'import' OR (origin = 'model' AND episode_id IN (FROM piloted))
    ) AS segments
    LEFT JOIN (SELECT episode_id, segment_id, caption, status = 'no_step' AS is_no_step FROM captions)
        USING (episode_id, segment_id)
    WHERE is_no_step IS NOT true
    GROUP BY 1 HAVING bool_and(segments.status = 'ok')
),
scores AS (
    SELECT episode_id, score FROM outcome_rewards
    WHERE origin = 'import' OR (origin = 'model' AND episode_id IN (FROM piloted))
)
SELECT related.*, actions, score
FROM related LEFT JOIN actions USING (episode_id) LEFT JOIN scores USING (episode_id)
LEFT JOIN (SELECT DISTINCT revision, true AS is_reviewed FROM raw_reviews) USING (revision)
WHERE (is_reviewed OR actions IS NOT NULL OR score IS NOT NULL)
    AND episode_id NOT IN (SELECT episode_id FROM holds WHERE asset IN ('episodes', 'motion'))
QUALIFY row_number() OVER (PARTITION BY revision, task ORDER BY dataset != $dataset, episode_id) = 1
ORDER BY dataset != $dataset, is_reviewed IS NULL, revision
