-- A row of any label, reduced to its status.
CREATE TEMP VIEW label_rows AS
SELECT episode_id, 'segments' AS step, status, error, raw_answer FROM segments
UNION ALL SELECT episode_id, 'captions', status, error, raw_answer FROM captions
UNION ALL SELECT episode_id, 'outcome', status, error, raw_answer FROM outcome_rewards
UNION ALL SELECT episode_id, 'dense', status, error, raw_answer FROM dense_rewards
UNION ALL SELECT episode_id, 'rubric:' || rubric, status, error, raw_answer FROM rubric_rewards;

-- A label that has run on an episode. Its status is `ok`, a failure's reason, `no_task`,
-- `no_actions` (the segmenter answered, and saw none) or `not_applicable`.
CREATE TEMP VIEW label_status AS
SELECT
    episode_id,
    dataset,
    step,
    coalesce(
        min(status) FILTER (status != 'ok'),
        min(status),
        if(step = 'segments', 'no_actions', 'not_applicable')
    ) AS status,
    count(*) FILTER (status = 'ok') AS labels,
    model
FROM active_versions
LEFT JOIN label_rows USING (episode_id, step)
WHERE step NOT IN ('episodes', 'windows')
GROUP BY episode_id, dataset, step, model;

-- An episode that could not be read, or a label that could not be had.
CREATE TEMP VIEW failures AS
SELECT episode_id, 'episodes' AS step, status, error, NULL AS raw_answer
FROM episodes WHERE status NOT IN ('ok', 'pending')
UNION ALL
SELECT * FROM label_rows WHERE status NOT IN ('ok', 'no_task');
