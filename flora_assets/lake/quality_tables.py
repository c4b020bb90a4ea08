"""The tables of checks and evaluations. They only grow."""

import polars as pl

from flora_assets.lake.table import INTEGER, REAL, TEXT, TIMESTAMP, Table

_CHECK = {
    "batch_id": (TEXT, "The batch."),
    "asset": (TEXT, "The table that the check is on."),
    "check_name": (TEXT, "The check."),
    "subject": (TEXT, "A hash of the label versions that it read."),
}

CHECK_RESULTS = Table(
    "check_results",
    "A check's result on a batch. All of a batch's checks are written at once.",
    {
        "dataset": (TEXT, "The dataset's name."),
        **_CHECK,
        "status": (TEXT, "`passed`, `failed`, `too_little_data` or `not_applicable`."),
        "level": (TEXT, "`error`, which holds data out of manifests, or `warn`."),
        "message": (TEXT, "What it found."),
        "episode_ids": (pl.List(TEXT), "The episodes at fault. Null where the batch is."),
        "details": (TEXT, "JSON: a row an expectation, or for drift a row a category."),
        "profile": (TEXT, "JSON: for drift, each episode's shares, for later baselines."),
        "episodes": (INTEGER, "How many the batch had."),
        "labels_sequence": (INTEGER, "The batch's last completion at the time."),
        "checks_version": (TEXT, "A hash of the thresholds and the pinned baseline."),
        "result_id": (TEXT, "Names the row."),
        "checked_at": (TIMESTAMP, "When."),
    },
    partition=None,
)
ACCEPTANCES = Table(
    "acceptances",
    "Someone's decision to release what a failed check holds. Relabeling voids it.",
    {
        **_CHECK,
        "episode_id": (TEXT, "The episode at fault. Null where the batch is."),
        "reason": (TEXT, "Why."),
        "accepted_by": (TEXT, "The user's login name."),
        "accepted_at": (TIMESTAMP, "When."),
    },
    partition=None,
)
BASELINES = Table(
    "baselines",
    "A dataset's pinned drift baseline. The row with the highest sequence holds.",
    {
        "dataset": (TEXT, "The dataset's name."),
        "sequence": (INTEGER, "Counts the dataset's rows."),
        "result_ids": (pl.List(TEXT), "The drift results whose profiles it is. Empty for rolling."),
        "written_at": (TIMESTAMP, "When."),
    },
    partition=None,
)
EVALUATIONS = Table(
    "evaluations",
    "A metric of an evaluation or a probe.",
    {
        "evaluation_id": (TEXT, "A hash of what was scored, and against what."),
        "label": (TEXT, "The label, or `probe:<role>`."),
        "metric": (TEXT, "Its name."),
        "value": (REAL, "Pooled over the episodes."),
        "low": (REAL, "The start of its 95% interval."),
        "high": (REAL, "Its end."),
        "chance": (REAL, "What a labeler that never looks would get."),
        "subset_mean": (REAL, "The mean of each subset's own value."),
        "episodes": (INTEGER, "How many were scored."),
        "model": (TEXT, "The model behind the labels."),
        "prompt_version": (TEXT, "A hash of its prompt."),
        "judge": (TEXT, "The model that graded captions."),
        "references_uri": (TEXT, "Where the references were read from."),
        "references_version": (TEXT, "A hash of the references, and of how they were used."),
        "evaluated_at": (TIMESTAMP, "When."),
    },
    partition=None,
)
EVALUATED_EPISODES = Table(
    "evaluated_episodes",
    "An episode's part in an evaluation, by which two are compared on the same episodes.",
    {
        "evaluation_id": (TEXT, "The evaluation."),
        "episode_id": (TEXT, "`<dataset>/<key>`."),
        "tally": (TEXT, "JSON: the counts whose sums give the metrics."),
    },
    partition=None,
)
