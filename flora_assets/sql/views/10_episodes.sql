-- An episode that is in its source now, at its current revision.
CREATE TEMP VIEW episodes AS
WITH present AS (
    SELECT * FROM stored_arrivals
    QUALIFY row_number() OVER (PARTITION BY episode_id ORDER BY sequence DESC) = 1
)
SELECT
    episode_id,
    present.dataset,
    present.task,
    present.embodiment,
    probed.duration_s,
    probed.fps,
    [track.camera FOR track IN present.tracks] AS cameras,
    present.tracks[1].uri AS source_uri,
    coalesce(imported.recorded_at, present.recorded_at) AS recorded_at,
    if(
        imported.metadata IS NULL,
        present.metadata::JSON,
        json_merge_patch(present.metadata, imported.metadata)
    ) AS metadata,
    batch_id,
    coalesce(probed.status, 'pending') AS status,
    probed.error,
    probed.revision,
    present.tracks
FROM present
LEFT JOIN stored_episodes AS probed USING (episode_id, batch_id)
LEFT JOIN (
    FROM stored_imported_metadata
    QUALIFY row_number() OVER (PARTITION BY episode_id ORDER BY imported_at DESC) = 1
) AS imported USING (episode_id)
WHERE NOT present.removed;

-- The version of each step that the views show for an episode.
CREATE TEMP VIEW active_versions AS
WITH active AS (
    SELECT * FROM stored_completions AS done
    ANTI JOIN outdated_labels AS outdated
        ON outdated.batch_id = done.batch_id AND outdated.label = split_part(step, ':', 1)
    QUALIFY row_number() OVER (
        PARTITION BY batch_id, step ORDER BY sequence DESC, written_at DESC
    ) = 1
)
SELECT episode_id, episodes.dataset, batch_id, step, label_version, model, prompt_version
FROM episodes
JOIN active USING (batch_id)
WHERE episodes.status = 'ok' AND step NOT IN ('skills', 'clips') AND label_version != 'retired'
  AND (NOT ends_with(step, ':(imported)') OR list_contains(imported_episodes, episode_id));

-- A batch and the sequence number of its latest labels. Derived tables record this number.
CREATE TEMP VIEW batches AS
SELECT batch_id, dataset, max(sequence) AS labels_sequence
FROM stored_completions WHERE step NOT IN ('skills', 'clips')
GROUP BY ALL;
