-- Outcomes whose most likely score has a probability under 60%.
SELECT episode_id, score, round(list_max(probabilities), 2) AS probability, rationale
FROM outcome_rewards
WHERE list_max(probabilities) < 0.6
ORDER BY probability, episode_id
