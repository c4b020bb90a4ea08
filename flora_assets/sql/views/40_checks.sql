CREATE TEMP VIEW last_check_results AS
SELECT results.* EXCLUDE (profile), results.labels_sequence = batches.labels_sequence AS is_current
FROM raw_check_results AS results
JOIN batches USING (batch_id)
QUALIFY checked_at = max(checked_at) OVER (PARTITION BY batch_id);

-- A check's latest result on a batch, with the `episode_ids` at fault and their `episode_messages`.
-- `is_current` is false once the batch has newer labels.
CREATE TEMP VIEW check_results AS
WITH faults AS (
    SELECT result_id, list(episode_id ORDER BY episode_id) AS episode_ids,
           list(message ORDER BY episode_id) AS episode_messages
    FROM raw_check_faults JOIN episodes USING (recording_id) GROUP BY 1
),
results AS (
    SELECT *, regexp_replace(message, ' in \d+ of \d+ episodes$', '') AS fault,
           episode_messages[1] AS first_message
    FROM last_check_results LEFT JOIN faults USING (result_id)
)
SELECT * EXCLUDE (dataset_id, scope, fault, first_message) REPLACE (
    if(scope = 'episode' AND episode_ids IS NULL, 'passed', status) AS status,
    CASE
        WHEN scope = 'batch' THEN message
        WHEN episode_ids IS NULL THEN 'only episodes that have left the lake failed'
        ELSE message || ' (' || episode_ids[1] || coalesce(if(
            starts_with(first_message, fault), first_message[len(fault) + 1:], ': ' || first_message
        ), '') || ')'
    END AS message,
    details::JSON AS details
)
FROM results;

-- An episode that a failed check holds out of manifests, until `flora accept` releases it.
CREATE TEMP VIEW holds AS
WITH faults AS (
    SELECT results.batch_id, asset, check_name, subject, scope,
           coalesce(own.message, results.message) AS message, own.recording_id AS at_fault
    FROM last_check_results AS results LEFT JOIN raw_check_faults AS own USING (result_id)
    WHERE status = 'failed' AND level = 'error'
),
unaccepted AS (
    FROM faults ANTI JOIN raw_acceptances AS accepted
        ON (accepted.batch_id, accepted.asset, accepted.check_name, accepted.subject)
         = (faults.batch_id, faults.asset, faults.check_name, faults.subject)
        AND coalesce(accepted.recording_id = at_fault, accepted.recording_id IS NULL)
)
SELECT episode_id, dataset, batch_id, asset, check_name, scope, message, subject, recording_id
FROM unaccepted
JOIN episodes USING (batch_id)
WHERE episodes.status = 'ok' AND (scope = 'batch' OR recording_id = at_fault);

-- A metric of an evaluation or a probe.
CREATE TEMP VIEW evaluations AS
FROM raw_evaluations;
