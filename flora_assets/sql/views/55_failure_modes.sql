-- A way in which an episode went wrong, by the taxonomy: from a stretch of poor quality, or, with
-- no times, from the rationale of a failed outcome.
CREATE TEMP VIEW failure_modes AS
SELECT * EXCLUDE (labels_sequence) FROM stored_failure_modes
SEMI JOIN batches USING (batch_id, labels_sequence)
SEMI JOIN episodes USING (episode_id, batch_id);
