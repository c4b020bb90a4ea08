-- Each batch's failed checks, and how many episodes each one still keeps out of manifests.
SELECT dataset, batch_id, asset, check_name, level, coalesce(held, 0) AS held, message
FROM check_results
LEFT JOIN (SELECT batch_id, asset, check_name, count(*) AS held FROM holds GROUP BY ALL)
    USING (batch_id, asset, check_name)
SEMI JOIN episodes USING (batch_id)
WHERE status = 'failed'
ORDER BY ALL
