CREATE TEMP VIEW video_reviews AS
SELECT *, list_contains(coalesce(list(undoes) OVER (PARTITION BY revision), []), sequence) AS is_undone
FROM raw_reviews;

CREATE TEMP VIEW applied_reviews AS
FROM video_reviews WHERE NOT is_undone AND queue IS DISTINCT FROM 'second';

-- A reviewer's correction to part of an episode. `clips` applies the rows that are not undone.
CREATE TEMP VIEW reviews AS
SELECT coalesce(recordings.episode_id, videos.episode_id) AS episode_id, video_reviews.*
FROM video_reviews
LEFT JOIN recordings USING (recording_id)
LEFT JOIN videos ON videos.revision = video_reviews.revision;

-- A stretch of one quality, with reviewers' corrections painted over `dense_rewards`.
CREATE TEMP VIEW corrected_dense_rewards AS
WITH painted AS (
    SELECT episodes.episode_id, start_s, end_s, quality, rationale, sequence
    FROM applied_reviews JOIN episodes USING (revision) WHERE label = 'dense'
),
labeled AS (SELECT episode_id, start_s, end_s, quality, rationale FROM dense_rewards),
layers AS (
    FROM painted
    UNION ALL SELECT *, 0 FROM labeled SEMI JOIN painted USING (episode_id)
    UNION ALL SELECT episode_id, 0, duration_s, NULL, NULL, -1
    FROM episodes SEMI JOIN painted USING (episode_id)
),
cuts AS (SELECT DISTINCT episode_id, unnest([start_s, end_s]) AS cut FROM layers)
FROM labeled ANTI JOIN painted USING (episode_id)
UNION ALL
SELECT pieces.*, arg_max_null(quality, sequence), arg_max_null(rationale, sequence)
FROM (SELECT *, lead(cut) OVER (PARTITION BY episode_id ORDER BY cut) FROM cuts) AS pieces
JOIN layers ON layers.episode_id = pieces.episode_id AND start_s <= cut AND cut < end_s
GROUP BY ALL;
