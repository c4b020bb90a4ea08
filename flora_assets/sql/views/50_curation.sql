-- A caption as a canonical skill, object and hand.
CREATE TEMP VIEW skills AS
SELECT * EXCLUDE (labels_sequence) FROM stored_skills
SEMI JOIN batches USING (batch_id, labels_sequence)
SEMI JOIN episodes USING (episode_id, batch_id);

-- What a recipe chooses from: each row of `clips`, and a row with the status `whole_episode` for
-- each episode that has no actions.
CREATE TEMP VIEW candidates AS
WITH standing AS (
    SELECT episodes.*, labels_sequence, CASE
        WHEN batch_id NOT IN (SELECT batch_id FROM check_results WHERE is_current) THEN NULL
        ELSE episode_id NOT IN (SELECT episode_id FROM holds)
    END AS passed_checks
    FROM episodes JOIN batches USING (batch_id)
)
SELECT
    -- Later columns come last, so that those of an earlier release keep their positions.
    clips.* EXCLUDE (
        labels_sequence, origin, caption_origin, outcome_origin, quality_origin, rationales,
        failure_modes, answers, action_answers
    ) REPLACE (rubric_totals::JSON AS rubric_totals),
    end_s - start_s AS duration_s,
    dataset,
    embodiment,
    task,
    metadata,
    recorded_at,
    revision,
    passed_checks,
    CASE
        WHEN is_reviewed THEN 'review'
        WHEN clips.status != 'whole_episode' THEN coalesce(origin, 'model')
    END AS origin,
    caption_origin,
    outcome_origin,
    quality_origin,
    rationales,
    failure_modes,
    scans.* EXCLUDE (episode_id, reasons),
    answers::JSON AS answers,
    action_answers::JSON AS action_answers
    /* clip variant columns */
FROM stored_clips AS clips
JOIN standing USING (episode_id, batch_id, labels_sequence)
LEFT JOIN scans USING (episode_id);

-- An action with all of its labels, and its episode's `dataset`, `embodiment`, `task`, `metadata`
-- and `recorded_at`, the columns of `scans`, and a column for each question.
-- `passed_checks` is false while a check holds it, and null until it is checked.
CREATE TEMP VIEW clips AS
SELECT * FROM candidates WHERE status IS DISTINCT FROM 'whole_episode';

-- A batch whose clips are missing from `clips` or unchecked, since it is being labeled or finished.
CREATE TEMP VIEW unfinished_batches AS
WITH standing AS (
    SELECT batch_id FROM stored_completions GROUP BY batch_id
    HAVING max(sequence) FILTER (step = 'clips')
         > max(sequence) FILTER (step NOT IN ('skills', 'clips'))
)
SELECT batch_id, dataset, count(*) AS episodes,
       batch_id IN (SELECT batch_id FROM stored_completions WHERE step = 'clips') AS was_finished
FROM episodes
WHERE batch_id NOT IN (FROM standing INTERSECT SELECT batch_id FROM check_results WHERE is_current)
GROUP BY ALL;

-- Clips and hours by skill, embodiment and quality, as of the last refresh.
CREATE TEMP VIEW skill_coverage AS
SELECT * FROM stored_skill_coverage;

-- A version of a manifest: its recipe, funnel and shares, and the table versions that it read.
CREATE TEMP VIEW mixtures AS
SELECT * REPLACE (
    recipe::JSON AS recipe, table_versions::JSON AS table_versions,
    funnel::JSON AS funnel, shares::JSON AS shares
)
FROM stored_mixtures;

-- A clip chosen for training, in the latest version of each manifest.
CREATE TEMP VIEW training_manifests AS
SELECT manifest, version, chosen.*
FROM stored_training_manifests AS chosen
JOIN (
    FROM stored_mixtures QUALIFY version = max(version) OVER (PARTITION BY manifest)
) USING (manifest_id);
