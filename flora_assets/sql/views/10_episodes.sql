CREATE TEMP VIEW arrivals AS FROM raw_arrivals WHERE ref = current_ref();

CREATE TEMP VIEW completions AS FROM raw_completions WHERE ref = current_ref();

-- An episode that is in its source now, at its current revision.
CREATE TEMP VIEW episodes AS
WITH present AS (
    FROM arrivals QUALIFY row_number() OVER (PARTITION BY recording_id ORDER BY sequence DESC) = 1
),
imported AS (
    SELECT recording_id, dataset_id, revision, imported_at,
           {metadata: metadata, recorded_at: recorded_at} AS facts
    FROM raw_imported_metadata
),
by_recording AS (SELECT recording_id, arg_max(facts, imported_at) AS own FROM imported GROUP BY ALL),
by_video AS (
    SELECT dataset_id, revision, arg_max(facts, imported_at) AS shared FROM imported GROUP BY ALL
)
SELECT
    episode_id,
    dataset,
    task,
    embodiment,
    duration_s,
    fps,
    [track.camera FOR track IN tracks] AS cameras,
    tracks[1].uri AS source_uri,
    coalesce(coalesce(own, shared).recorded_at, recorded_at) AS recorded_at,
    if(
        coalesce(own, shared) IS NULL,
        metadata::JSON,
        json_merge_patch(metadata, coalesce(own, shared).metadata)
    ) AS metadata,
    present.batch_id,
    coalesce(status, 'pending') AS status,
    probed.error,
    revision,
    recording_id,
    tracks
FROM present
LEFT JOIN raw_episodes AS probed USING (recording_id)
LEFT JOIN by_recording USING (recording_id)
LEFT JOIN by_video USING (dataset_id, revision)
WHERE NOT removed;

-- A recording that the lake has ever had, with the id under which its rows are shown. One that has
-- left goes by a copy in its dataset, or else by its last id, with `@<revision>` if another video
-- has that id now.
CREATE TEMP VIEW recordings AS
WITH last AS (
    SELECT recording_id, dataset, episode_id, revision, ref = current_ref() AND NOT removed AS is_present
    FROM raw_arrivals LEFT JOIN raw_episodes USING (recording_id)
    QUALIFY row_number() OVER (
        PARTITION BY recording_id ORDER BY ref = current_ref() DESC, sequence DESC
    ) = 1
)
SELECT
    recording_id,
    CASE
        WHEN is_present THEN episode_id
        WHEN revision IS NULL THEN episode_id
        ELSE coalesce(
            min(episode_id) FILTER (is_present) OVER (PARTITION BY dataset, revision),
            episode_id || if(bool_or(is_present) OVER (PARTITION BY episode_id), '@' || revision[:8], '')
        )
    END AS episode_id,
    revision,
    is_present
FROM last;

CREATE TEMP VIEW videos AS
SELECT revision, min(episode_id) AS episode_id FROM recordings WHERE is_present GROUP BY 1;

CREATE TEMP VIEW completed_steps AS
WITH done AS (FROM completions WHERE step NOT IN ('skills', 'clips')),
whole AS (
    FROM done WHERE recordings IS NULL
    QUALIFY row_number() OVER (PARTITION BY batch_id, step ORDER BY sequence DESC) = 1
),
partial AS (
    FROM (
        SELECT * EXCLUDE (settings, recordings), unnest(recordings) AS recording_id FROM done
        ANTI JOIN whole ON (whole.batch_id, whole.step) = (done.batch_id, done.step)
            AND whole.sequence > done.sequence
    )
    QUALIFY row_number() OVER (PARTITION BY recording_id, step ORDER BY sequence DESC) = 1
),
readable AS (SELECT episode_id, recording_id, batch_id FROM episodes WHERE status = 'ok')
SELECT
    episode_id, recording_id, dataset, batch_id, step, sequence, result_id, label_version, model,
    prompt_version, change_id, coalesce(list_contains(imported, recording_id), false) AS is_imported
FROM (
    FROM readable JOIN whole USING (batch_id) ANTI JOIN partial USING (recording_id, step)
    UNION ALL BY NAME
    FROM readable JOIN partial USING (recording_id, batch_id)
)
WHERE label_version != 'retired' AND (is_imported OR NOT ends_with(step, ':(imported)'));

-- The version of each step that the views show for an episode.
CREATE TEMP VIEW active_versions AS
SELECT episode_id, dataset, batch_id, step, label_version, model, prompt_version FROM current_steps;

-- A batch and the sequence number of its latest labels. Derived tables record this number.
CREATE TEMP VIEW batches AS
SELECT batch_id, dataset, max(sequence) AS labels_sequence
FROM completions WHERE step NOT IN ('skills', 'clips')
GROUP BY ALL;

CREATE TEMP VIEW first_arrivals AS
SELECT revision, min(written_at) AS arrived_at FROM arrivals JOIN raw_episodes USING (recording_id)
GROUP BY 1;
