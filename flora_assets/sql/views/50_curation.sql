-- A caption as a canonical skill, object and hand.
CREATE TEMP VIEW skills AS
SELECT episode_id, skills.* EXCLUDE (labels_sequence)
FROM (FROM raw_skills SEMI JOIN batches USING (batch_id, labels_sequence)) AS skills
JOIN episodes USING (recording_id);

-- What a recipe chooses from: each row of `clips`, and a row with the status `whole_episode` for
-- each episode that has no actions.
CREATE TEMP VIEW candidates AS
WITH standing AS (
    SELECT episodes.*, labels_sequence, CASE
        WHEN batch_id NOT IN (SELECT batch_id FROM last_check_results WHERE is_current) THEN NULL
        ELSE episode_id NOT IN (SELECT episode_id FROM holds)
    END AS passed_checks
    FROM episodes JOIN batches USING (batch_id)
)
SELECT
    episode_id,
    clips.* EXCLUDE (labels_sequence) REPLACE (
        rubric_totals::JSON AS rubric_totals,
        answers::JSON AS answers,
        action_answers::JSON AS action_answers,
        CASE
            WHEN is_reviewed THEN 'review'
            WHEN clips.status != 'whole_episode' THEN origin
        END AS origin
    ),
    end_s - start_s AS duration_s,
    dataset,
    embodiment,
    task,
    metadata,
    recorded_at,
    revision,
    passed_checks,
    scans.* EXCLUDE (episode_id, reasons)
    /* clip variant columns */
FROM raw_clips AS clips
JOIN standing USING (recording_id, batch_id, labels_sequence)
LEFT JOIN scans USING (episode_id);

-- An action with all of its labels, and its episode's `dataset`, `embodiment`, `task`, `metadata`
-- and `recorded_at`, the columns of `scans`, and a column for each question.
-- `passed_checks` is false while a check holds it, and null until it is checked.
CREATE TEMP VIEW clips AS
SELECT * FROM candidates WHERE status IS DISTINCT FROM 'whole_episode';

-- A batch whose clips are missing from `clips` or unchecked, since it is being labeled or finished.
CREATE TEMP VIEW unfinished_batches AS
WITH standing AS (
    SELECT batch_id FROM completions GROUP BY batch_id
    HAVING max(sequence) FILTER (step = 'clips')
         > max(sequence) FILTER (step NOT IN ('skills', 'clips'))
)
SELECT batch_id, dataset, count(*) AS episodes,
       batch_id IN (SELECT batch_id FROM completions WHERE step = 'clips') AS was_finished
FROM episodes
WHERE batch_id NOT IN (FROM standing INTERSECT SELECT batch_id FROM last_check_results WHERE is_current)
GROUP BY ALL;

-- Clips and hours by skill, embodiment and quality, as of the last refresh.
CREATE TEMP VIEW skill_coverage AS
SELECT * FROM raw_skill_coverage;

-- A version of a manifest: its recipe, funnel and shares, and the table versions that it read.
CREATE TEMP VIEW mixtures AS
SELECT * REPLACE (
    recipe::JSON AS recipe, table_versions::JSON AS table_versions,
    funnel::JSON AS funnel, shares::JSON AS shares
)
FROM raw_mixtures;

-- A clip chosen for training, in the latest version of each manifest.
CREATE TEMP VIEW training_manifests AS
SELECT manifest, version, chosen.* EXCLUDE (dataset_id, key)
FROM raw_training_manifests AS chosen
JOIN (
    FROM raw_mixtures QUALIFY version = max(version) OVER (PARTITION BY manifest)
) USING (manifest_id);
