-- Every version of every manifest.
SELECT manifest, version, clips, round(hours, 3) AS hours, manifest_id, created_at
FROM mixtures
ORDER BY manifest, version
