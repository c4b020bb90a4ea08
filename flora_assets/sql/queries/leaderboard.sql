-- Evaluations side by side, by references, metric and model.
SELECT references_uri, label, metric, model, prompt_version, round(value, 3) AS value,
       round(low, 3) AS low, round(high, 3) AS high, round(chance, 3) AS chance, episodes,
       evaluation_id
FROM evaluations
WHERE references_uri IS NOT NULL
ORDER BY references_uri, label, metric, evaluated_at
