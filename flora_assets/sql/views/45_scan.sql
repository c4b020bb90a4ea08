CREATE TEMP VIEW originals AS
WITH pairs AS (
    SELECT revision, other_revision, difference FROM raw_near_duplicates
    UNION
    SELECT other_revision, revision, difference FROM raw_near_duplicates
),
earlier AS (
    SELECT pairs.*, episode_id AS other_id, (theirs.arrived_at, other_revision, episode_id) AS arrival
    FROM pairs
    JOIN first_arrivals AS own ON own.revision = pairs.revision
    JOIN first_arrivals AS theirs ON theirs.revision = other_revision
    LEFT JOIN episodes ON episodes.revision = other_revision
    WHERE (theirs.arrived_at, other_revision) < (own.arrived_at, pairs.revision)
)
SELECT
    revision,
    min_by(other_revision, arrival) AS original_revision,
    min_by(other_id, arrival) FILTER (other_id NOT NULL) AS duplicate_of,
    min_by(difference, arrival) FILTER (other_id NOT NULL) AS difference
FROM earlier GROUP BY ALL;

-- An episode whose video is a re-encoded or resized copy of one that arrived before it, and is
-- still in its source. `original_revision` is the first encoding, even if that has left.
CREATE TEMP VIEW near_duplicates AS
SELECT episode_id, duplicate_of, difference, original_revision
FROM episodes JOIN originals USING (revision) WHERE duplicate_of NOT NULL;

-- A time for which a person had taken over from a policy, by the source's `intervention` column.
CREATE TEMP VIEW takeovers AS
SELECT episode_id, unnest(takeovers, recursive := true) FROM motion;

-- An embedded episode, and how many times as far from the mean of its task it looks as the median
-- one does. It needs five episodes.
CREATE TEMP VIEW visual_distances AS
WITH embedded AS MATERIALIZED (
    SELECT episode_id, summary, hash(dataset, task, encoder) AS task_id
    FROM (SELECT revision, encoder, summary, embedded_at FROM raw_embeddings)
    JOIN episodes USING (revision)
    QUALIFY row_number() OVER (PARTITION BY episode_id ORDER BY embedded_at DESC) = 1
),
centers AS (
    SELECT task_id, list(value ORDER BY place)::FLOAT[] AS center
    FROM (
        SELECT task_id, place, avg(value) AS value
        FROM (SELECT task_id, unnest(summary) AS value, generate_subscripts(summary, 1) AS place FROM embedded)
        GROUP BY ALL HAVING count(*) >= 5
    )
    GROUP BY 1
)
SELECT episode_id, distance / greatest(median(distance) OVER (PARTITION BY task_id), 0.02) AS distance
FROM (
    SELECT episode_id, task_id, list_distance(summary, center) AS distance
    FROM embedded JOIN centers USING (task_id)
);

-- An episode as the scan found it. `unusualness` is how far its length, idle share, jerk or grips
-- are from the median of its task, in robust standard deviations. It needs five episodes.
-- `source_success` is the source's own verdict.
CREATE TEMP VIEW scans AS
WITH measured AS (
    SELECT motion.* EXCLUDE (fingerprint, sketch), dataset, task,
           try_cast(coalesce(metadata ->> 'success', metadata ->> 'is_success') AS BOOLEAN) AS flag,
           bool_and(last_reward IN (0, 1)) OVER own AND bool_or(last_reward = 1) OVER own AS is_sparse,
           duration_s, ln(duration_s) AS log_length, ln(jerk + 1) AS log_jerk
    FROM motion JOIN episodes USING (episode_id) WINDOW own AS (PARTITION BY dataset)
),
usual AS (
    -- The floors keep a task whose episodes are nearly alike from making any difference unusual.
    SELECT dataset, task,
           median(log_length) AS length, greatest(1.48 * mad(log_length), 0.15) AS length_spread,
           median(idle_share) AS idle, greatest(1.48 * mad(idle_share), 0.08) AS idle_spread,
           median(log_jerk) AS jerk, greatest(1.48 * mad(log_jerk), 0.15) AS jerk_spread,
           median(grips) AS grips,
           greatest(quantile_cont(grips, 0.85) - quantile_cont(grips, 0.15), 0.25) AS grips_spread
    FROM measured GROUP BY ALL HAVING count(*) >= 5
),
scored AS (
    SELECT measured.*, list_max(list_filter([
        (abs(log_length - usual.length) / length_spread,
         format('{:.1f} s long, usually {:.1f}', duration_s, exp(usual.length))),
        (abs(idle_share - usual.idle) / idle_spread,
         format('idle for {:.0f}% of it, usually {:.0f}%', 100 * idle_share, 100 * usual.idle)),
        (abs(log_jerk - usual.jerk) / jerk_spread,
         format('a jerk of {:.0f}, usually {:.0f}', measured.jerk, exp(usual.jerk) - 1)),
        (abs(measured.grips - usual.grips) / grips_spread,
         format('{} grip{}, usually {:g}', measured.grips, if(measured.grips = 1, '', 's'), usual.grips))
    ], lambda each: each[1] IS NOT NULL)) AS oddest
    FROM measured
    LEFT JOIN usual ON usual.dataset = measured.dataset AND usual.task IS NOT DISTINCT FROM measured.task
)
SELECT
    episode_id, active_start_s, active_end_s, longest_pause_s, idle_share, jerk, grips,
    dead_channels, saturated_channels, nan_share, rows - frames AS extra_rows, dropped_frames, faults,
    len(takeovers) AS takeovers,
    cameras[1].black_share AS black_share, cameras[1].frozen_share AS frozen_share,
    round(oddest[1], 2) AS unusualness, duplicate_of, original_revision,
    coalesce(flag, last_success, if(is_sparse, last_reward = 1, NULL)) AS source_success,
    list_filter(coalesce(findings, [error]) || [
        'a copy of ' || duplicate_of,
        if(oddest[1] >= 3.5, oddest[2], NULL),
        if(distance >= 3, format(
            'it looks {:.1f} times as unlike the rest of its task as usual: is its task text right?', distance
        ), NULL)
    ], lambda reason: reason IS NOT NULL) AS reasons
FROM scored LEFT JOIN originals USING (revision) LEFT JOIN visual_distances USING (episode_id);
