-- A check's latest result on a batch. `is_current` is false once the batch has newer labels.
CREATE TEMP VIEW check_results AS
SELECT
    results.* EXCLUDE (profile, episode_messages) REPLACE (details::JSON AS details),
    results.labels_sequence = batches.labels_sequence AS is_current,
    episode_messages
FROM stored_check_results AS results
JOIN batches USING (batch_id)
QUALIFY checked_at = max(checked_at) OVER (PARTITION BY batch_id);

-- An episode that a failed check holds out of manifests, until `flora accept` releases it.
CREATE TEMP VIEW holds AS
WITH faults AS (
    SELECT batch_id, asset, check_name, subject,
           coalesce(unnest(coalesce(episode_messages, [NULL])), message) AS message,
           unnest(coalesce(episode_ids, [NULL])) AS at_fault
    FROM check_results
    WHERE status = 'failed' AND level = 'error'
),
unaccepted AS (
    SELECT * FROM faults
    ANTI JOIN (SELECT *, coalesce(episode_id, '') AS released FROM stored_acceptances) AS accepted
        ON (accepted.batch_id, accepted.asset, accepted.check_name, accepted.subject, released)
         = (faults.batch_id, faults.asset, faults.check_name, faults.subject, coalesce(at_fault, ''))
)
SELECT episode_id, dataset, batch_id, asset, check_name,
       if(at_fault IS NULL, 'batch', 'episode') AS scope, message, subject
FROM unaccepted
JOIN episodes USING (batch_id)
WHERE episodes.status = 'ok' AND episode_id = coalesce(at_fault, episode_id);

-- A metric of an evaluation or a probe.
CREATE TEMP VIEW evaluations AS
SELECT * FROM stored_evaluations;
