-- Calls, tokens and cost by dataset, with the cost per hour of video. Includes relabeling and trials.
SELECT
    dataset,
    calls,
    prompt_tokens,
    completion_tokens,
    cost,
    cost / nullif(hours, 0) AS cost_per_video_hour
FROM (
    SELECT
        coalesce(split_part(episode_id, '/', 1), '(' || kind || ')') AS dataset,
        count(*) AS calls,
        sum(prompt_tokens)::BIGINT AS prompt_tokens,
        sum(completion_tokens)::BIGINT AS completion_tokens,
        sum(cost) AS cost
    FROM model_calls
    GROUP BY ALL
)
LEFT JOIN (
    SELECT dataset, sum(duration_s) / 3600 AS hours
    FROM episodes SEMI JOIN model_calls USING (revision)
    GROUP BY ALL
) USING (dataset)
ORDER BY dataset
