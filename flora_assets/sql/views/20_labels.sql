-- A planned model window.
CREATE TEMP VIEW windows AS
SELECT episode_id, raw_windows.* EXCLUDE (result_id)
FROM raw_windows JOIN current_steps USING (recording_id, result_id);

-- A request to a model, even if its episode was later changed or removed.
CREATE TEMP VIEW model_calls AS
SELECT coalesce(recordings.episode_id, videos.episode_id) AS episode_id, calls.*
FROM raw_model_calls AS calls
LEFT JOIN recordings USING (recording_id)
LEFT JOIN videos ON videos.revision = calls.revision;
