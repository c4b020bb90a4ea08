-- Caption verbs that are missing from the taxonomy, most common first.
SELECT verb, count(*) AS captions, min(caption) AS example
FROM skills
WHERE skill = 'unmapped'
GROUP BY verb
ORDER BY captions DESC, verb
