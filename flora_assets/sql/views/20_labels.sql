-- A planned model window.
CREATE TEMP VIEW windows AS
SELECT * FROM stored_windows
SEMI JOIN active_versions USING (episode_id, batch_id, label_version);

-- A request to a model, even if its episode was later changed or removed.
CREATE TEMP VIEW model_calls AS
SELECT * FROM stored_model_calls;
