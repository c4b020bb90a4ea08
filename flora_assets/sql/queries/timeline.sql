-- Every action with its caption, in order.
SELECT episode_id, round(start_s, 2) AS start_s, round(end_s, 2) AS end_s, caption
FROM segments
LEFT JOIN captions USING (episode_id, segment_id)
WHERE segments.status = 'ok'
ORDER BY episode_id, start_s, end_s
