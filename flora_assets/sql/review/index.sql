-- What the review page filters by, for the batches that the views were opened on. Each view
-- whose name starts with `index_` is copied into the page's own database.
CREATE TEMP TABLE own_episodes AS SELECT * EXCLUDE (tracks, cameras, source_uri) FROM episodes;
CREATE OR REPLACE TEMP VIEW episodes AS FROM own_episodes;

CREATE TEMP VIEW index_listing AS
WITH faults AS (
    SELECT DISTINCT episode_id, check_name
    FROM (
        SELECT batch_id, check_name, unnest(coalesce(episode_ids, [NULL])) AS at_fault
        FROM check_results WHERE status = 'failed'
    )
    JOIN episodes USING (batch_id)
    WHERE episode_id = coalesce(at_fault, episode_id)
)
SELECT
    episode_id, dataset, batch_id, revision, task, duration_s, status, error,
    coalesce(try_cast(split_part(episode_id, '/', 2) AS BIGINT), (2 ** 62)::BIGINT) AS number,
    score, probability, worst_quality, has_unresolved_seam, failed_checks, unsure, is_imported,
    success_score, judged_steps
FROM episodes
LEFT JOIN success_scores USING (dataset)
LEFT JOIN (
    SELECT episode_id, score, list_max(probabilities) AS probability FROM outcome_rewards
) USING (episode_id)
LEFT JOIN (
    -- Nothing went wrong only if the quality is known throughout.
    SELECT episode_id, if(min(quality) < 3 OR count(quality) = count(*), min(quality), NULL) AS worst_quality
    FROM corrected_dense_rewards GROUP BY 1
) USING (episode_id)
LEFT JOIN (
    SELECT episode_id, true AS has_unresolved_seam FROM segments WHERE unresolved_seam GROUP BY 1
) USING (episode_id)
LEFT JOIN (
    SELECT episode_id, min(error) FILTER (status = 'unsure') AS unsure,
           bool_or(origin = 'import' AND step = 'segments') AS is_imported,
           -- An episode is accepted only while reviewers have seen each of these.
           list(DISTINCT step) FILTER (status = 'ok' AND step != 'segments') AS judged_steps
    FROM label_rows
    WHERE split_part(step, ':', 1) IN ('segments', 'outcome', 'dense', 'rubric', 'answers')
    GROUP BY 1
) USING (episode_id)
LEFT JOIN (
    SELECT episode_id, list(check_name ORDER BY check_name) AS failed_checks FROM faults GROUP BY 1
) USING (episode_id);

CREATE TEMP VIEW index_actions AS
WITH finished AS MATERIALIZED (
    SELECT episode_id, batch_id, start_s, caption, skill FROM raw_clips
    SEMI JOIN batches USING (batch_id, labels_sequence)
    JOIN episodes USING (recording_id, batch_id)
    WHERE raw_clips.status IS DISTINCT FROM 'whole_episode'
)
SELECT *, lower(caption) AS searched FROM (
    FROM finished
    UNION ALL
    -- A batch has no clips until it is finished.
    SELECT episode_id, batch_id, start_s, caption, NULL
    FROM (FROM segments SEMI JOIN unfinished_batches USING (batch_id) WHERE status = 'ok')
    LEFT JOIN (SELECT episode_id, segment_id, caption FROM captions) USING (episode_id, segment_id)
    WHERE episode_id NOT IN (SELECT episode_id FROM finished)
);

CREATE TEMP VIEW index_rationales AS
SELECT DISTINCT episode_id, batch_id, lower(rationale) AS searched
FROM (
    SELECT episode_id, rationale FROM corrected_dense_rewards
    UNION ALL SELECT episode_id, rationale FROM outcome_rewards
)
JOIN episodes USING (episode_id) WHERE rationale IS NOT NULL;

-- The recordings that the sample can draw from.
CREATE TEMP VIEW index_labeled AS
SELECT episode_id, recording_id, batch_id, revision, min(written_at) AS arrived_at
FROM (SELECT episode_id, recording_id, batch_id, revision FROM episodes SEMI JOIN skills USING (recording_id))
JOIN (SELECT recording_id, written_at FROM arrivals) USING (recording_id)
GROUP BY ALL;

-- Each batch's first actions in the random sample's order. They are the model's, so that correcting
-- a caption does not change the sample. A `segment_id` derives from the video, and so does the draw.
CREATE TEMP VIEW index_candidates AS
SELECT episode_id, batch_id, segment_id, caption, skill,
       md5_number_lower(segment_id || coalesce(sample_seed, '')) AS draw,
       count(*) OVER own AS population
FROM skills
JOIN (SELECT recording_id, sample_seed FROM raw_episodes) USING (recording_id)
WINDOW own AS (PARTITION BY batch_id, skill)
QUALIFY row_number() OVER (own ORDER BY draw) <= 20;

-- What the view `scans` reads, without the pictures. The sketches tell takes apart.
CREATE TEMP VIEW index_motion AS
SELECT * REPLACE (NULL AS fingerprint, sketch::FLOAT[] AS sketch) FROM motion;
