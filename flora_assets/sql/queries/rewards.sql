-- Each episode's outcome, worst quality and mean rubric total.
SELECT
    episode_id,
    task,
    score,
    round(reward, 3) AS reward,
    (SELECT if(count(quality) = count(*), min(quality), NULL) FROM dense_rewards AS dense
     WHERE dense.episode_id = episodes.episode_id) AS worst_quality,
    (SELECT round(avg(total), 3) FROM rubric_rewards AS rubric
     WHERE rubric.episode_id = episodes.episode_id) AS rubric_total
FROM episodes
LEFT JOIN outcome_rewards USING (episode_id)
ORDER BY episode_id
