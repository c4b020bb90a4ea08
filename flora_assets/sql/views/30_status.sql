-- A label that has run on an episode. Its status is `ok`, a failure's reason, `no_task`, `held`,
-- `unsure` (the examples cannot speak for it), `no_step` (an action is none of the source's steps),
-- `no_actions` (the segmenter found no actions) or `not_applicable`.
CREATE TEMP VIEW label_status AS
WITH imported AS (SELECT DISTINCT episode_id, step FROM label_rows WHERE origin = 'import'),
steps AS (
    SELECT episode_id, dataset, step, model FROM active_versions
    ANTI JOIN imported USING (episode_id, step) WHERE NOT ends_with(step, ':(imported)')
    UNION ALL
    SELECT episode_id, dataset, step, NULL FROM imported JOIN episodes USING (episode_id)
)
SELECT
    episode_id,
    dataset,
    step,
    coalesce(
        min(status) FILTER (status NOT IN ('ok', 'not_imported')),
        max(status),
        empty_status(step)
    ) AS status,
    count(*) FILTER (status = 'ok') AS labels,
    model
FROM steps
LEFT JOIN label_rows USING (episode_id, step)
WHERE empty_status(step) IS NOT NULL
GROUP BY episode_id, dataset, step, model;

-- An episode that could not be read, or a label that could not be produced.
CREATE TEMP VIEW failures AS
SELECT episode_id, 'episodes' AS step, status, error, NULL AS raw_answer
FROM episodes WHERE status NOT IN ('ok', 'pending')
UNION ALL
SELECT * EXCLUDE (origin) FROM label_rows
WHERE status NOT IN ('ok', 'no_task', 'held', 'unsure', 'no_step', 'not_imported');
