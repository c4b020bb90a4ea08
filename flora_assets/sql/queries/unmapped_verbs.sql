-- The verbs that the taxonomy lacks, the commonest first.
SELECT verb, count(*) AS captions, min(caption) AS example
FROM skills
WHERE skill = 'unmapped'
GROUP BY verb
ORDER BY captions DESC, verb
