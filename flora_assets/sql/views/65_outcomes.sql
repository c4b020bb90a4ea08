CREATE TEMP VIEW success_scores AS
SELECT arg_max(name, sequence) AS dataset,
       coalesce((arg_max(settings, sequence) ->> '$.checks.success_score')::INT, 4) AS success_score
FROM raw_datasets WHERE ref = current_ref() GROUP BY dataset_id;

-- An episode with each of its outcomes: the model's, an imported one and a reviewer's. `score` is
-- the one that counts, and `origin` says which that is. It also has the answers to its questions.
CREATE TEMP VIEW outcomes AS
SELECT
    episodes.* EXCLUDE (tracks),
    coalesce(reviewed_score, imported_score, model_score) AS score,
    CASE
        WHEN reviewed_score IS NOT NULL THEN 'review'
        WHEN imported_score IS NOT NULL THEN 'import'
        WHEN model_score IS NOT NULL THEN model_origin
    END AS origin,
    model_score, imported_score, reviewed_score, model, outcome_status, answers, success_score
    /* episode variant columns */
FROM episodes
LEFT JOIN success_scores USING (dataset)
LEFT JOIN (
    SELECT episode_id, score AS model_score, origin AS model_origin, model, status AS outcome_status
    FROM active_outcome_rewards WHERE origin != 'import'
) USING (episode_id)
LEFT JOIN (
    SELECT episode_id, score AS imported_score FROM outcome_rewards WHERE origin = 'import'
) USING (episode_id)
LEFT JOIN (
    SELECT revision, arg_max(score, sequence) AS reviewed_score FROM applied_reviews
    WHERE label = 'outcome' GROUP BY 1
) USING (revision)
LEFT JOIN (
    SELECT episode_id, json_group_object(question, coalesce(reviewed_value, value)) AS answers
    FROM current_answers
    LEFT JOIN (
        SELECT episodes.episode_id, name AS question, arg_max(value, reviews.sequence) AS reviewed_value
        FROM applied_reviews AS reviews
        JOIN episodes USING (revision)
        JOIN current_steps AS active
            ON active.episode_id = episodes.episode_id AND active.step = 'answers:' || name
        JOIN completions AS done ON done.batch_id = episodes.batch_id
            AND done.sequence = active.sequence AND (settings -> 'rubric') = json(definition)
        GROUP BY ALL
    ) USING (episode_id, question)
    GROUP BY 1
) USING (episode_id);

CREATE TEMP MACRO wilson(successes, total, z) AS round(
    (successes + z * z / 2 + z * sqrt(successes * (total - successes) / total + z * z / 4))
    / (total + z * z), 3
);

CREATE TEMP MACRO success_figures(score, reviewed_score, reward, success_score) AS {
    episodes: count(score),
    success_rate: round(avg((score >= success_score)::INT), 3),
    mean_reward: round(avg(coalesce((reviewed_score - 1) / 4, reward)), 3),
    unscored: count(*) - count(score),
    low: wilson(sum((score >= success_score)::INT), count(score), -1.96),
    high: wilson(sum((score >= success_score)::INT), count(score), 1.96)
};
