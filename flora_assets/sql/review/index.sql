-- The columns that the review page filters by, copied from the lake so that pages load quickly.
CREATE TABLE captioned AS
SELECT episode_id, start_s, caption, skill FROM clips
UNION ALL
-- A batch has no clips until it is finished.
SELECT episode_id, start_s, caption, NULL
FROM (FROM segments SEMI JOIN unfinished_batches USING (batch_id) WHERE status = 'ok')
LEFT JOIN (SELECT episode_id, segment_id, caption FROM captions) USING (episode_id, segment_id)
WHERE episode_id NOT IN (SELECT episode_id FROM clips);

CREATE TABLE faults AS
SELECT DISTINCT episode_id, check_name
FROM (
    SELECT batch_id, check_name, unnest(coalesce(episode_ids, [NULL])) AS at_fault
    FROM check_results WHERE status = 'failed'
)
JOIN episodes USING (batch_id)
WHERE episode_id = coalesce(at_fault, episode_id);

CREATE TABLE listing AS
SELECT
    row_number() OVER (
        ORDER BY dataset, try_cast(split_part(episode_id, '/', 2) AS BIGINT), episode_id
    ) AS place,
    episode_id, dataset, batch_id, revision, task, embodiment, duration_s, status, error,
    score, probability, worst_quality, ends_in_failure, has_unresolved_seam, failed_checks, reasons
FROM episodes
LEFT JOIN (SELECT episode_id, reasons FROM scans WHERE len(reasons) > 0) USING (episode_id)
LEFT JOIN (
    SELECT episode_id, score, list_max(probabilities) AS probability FROM outcome_rewards
) USING (episode_id)
LEFT JOIN (
    SELECT episode_id, min(quality) AS worst_quality, arg_max(quality, end_s) = 1 AS ends_in_failure
    FROM dense_rewards GROUP BY 1
) USING (episode_id)
LEFT JOIN (
    SELECT episode_id, true AS has_unresolved_seam FROM segments WHERE unresolved_seam GROUP BY 1
) USING (episode_id)
LEFT JOIN (
    SELECT episode_id, list(check_name ORDER BY check_name) AS failed_checks FROM faults GROUP BY 1
) USING (episode_id)
ORDER BY place;

CREATE TABLE actions AS
SELECT place, start_s, caption, lower(caption) AS searched, skill
FROM captioned JOIN listing USING (episode_id)
ORDER BY place;

DROP TABLE captioned;

CREATE TABLE rationales AS
SELECT DISTINCT place, lower(rationale) AS searched
FROM (
    SELECT episode_id, rationale FROM dense_rewards
    UNION ALL SELECT episode_id, rationale FROM outcome_rewards
)
JOIN listing USING (episode_id) WHERE rationale IS NOT NULL;

-- Sampled from the model's captions, so that correcting a caption does not change the sample.
CREATE TABLE sample AS
WITH drawn AS (
    SELECT skill, count(*) AS population,
           arg_min({episode_id: episode_id, segment_id: segment_id, caption: caption},
                   md5_number_lower(segment_id || episode_id), 20) AS picks
    FROM skills GROUP BY skill
)
SELECT skill, population, unnest(picks, recursive := true), generate_subscripts(picks, 1) AS turn
FROM drawn;
