-- A reviewer's correction to part of an episode. `clips` applies the rows that are not undone.
CREATE TEMP VIEW reviews AS
SELECT
    *,
    list_contains(coalesce(list(undoes) OVER (PARTITION BY revision), []), sequence) AS is_undone
FROM stored_reviews;
