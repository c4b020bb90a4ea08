-- A planned model window.
CREATE TEMP VIEW windows AS
SELECT * FROM stored_windows
SEMI JOIN active_versions USING (episode_id, batch_id, label_version);

-- An action; actions may overlap. A failed window is a row with no interval.
CREATE TEMP VIEW segments AS
SELECT * FROM stored_segments
SEMI JOIN active_versions USING (episode_id, batch_id, label_version);

-- The instruction for an action in `segments`.
CREATE TEMP VIEW captions AS
SELECT * FROM stored_captions
SEMI JOIN active_versions USING (episode_id, batch_id, label_version)
SEMI JOIN segments USING (episode_id, segment_id);

-- An episode's result.
CREATE TEMP VIEW outcome_rewards AS
SELECT * FROM stored_outcome_rewards
SEMI JOIN active_versions USING (episode_id, batch_id, label_version);

-- A run of equal quality. An episode's runs tile it.
CREATE TEMP VIEW dense_rewards AS
SELECT * FROM stored_dense_rewards
SEMI JOIN active_versions USING (episode_id, batch_id, label_version);

-- An episode under a rubric.
CREATE TEMP VIEW rubric_rewards AS
SELECT * FROM stored_rubric_rewards
SEMI JOIN active_versions USING (episode_id, batch_id, label_version);

-- A request to a model, whatever became of its episode.
CREATE TEMP VIEW model_calls AS
SELECT * FROM stored_model_calls;
