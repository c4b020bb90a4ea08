-- Recordings that are in the lake more than once.
SELECT revision, list(episode_id ORDER BY episode_id) AS episodes
FROM episodes
WHERE revision NOT NULL
GROUP BY revision
HAVING count(*) > 1
ORDER BY episodes
