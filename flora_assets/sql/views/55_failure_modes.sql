-- A way in which an episode went wrong, by the taxonomy: from a stretch of poor quality, or, with
-- no times, from the rationale of a failed outcome.
CREATE TEMP VIEW failure_modes AS
SELECT episode_id, modes.* EXCLUDE (labels_sequence)
FROM (FROM raw_failure_modes SEMI JOIN batches USING (batch_id, labels_sequence)) AS modes
JOIN episodes USING (recording_id);
