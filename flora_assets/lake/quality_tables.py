"""The append-only tables of checks and evaluations."""

import polars as pl

from flora_assets.lake.table import INTEGER, REAL, TEXT, TIMESTAMP, Table

_CHECK = {
    "batch_id": (TEXT, "The batch."),
    "asset": (TEXT, "The table that the check is on."),
    "check_name": (TEXT, "The check's name."),
    "subject": (TEXT, "A hash of the label versions that the check read."),
}

CHECK_RESULTS = Table(
    "check_results",
    "A check's result on a batch. All of a batch's checks are written at once.",
    {
        "dataset": (TEXT, "The dataset's name."),
        **_CHECK,
        "status": (TEXT, "`passed`, `failed`, `too_little_data` or `not_applicable`."),
        "level": (TEXT, "`error`, which holds data out of manifests, or `warn`."),
        "message": (TEXT, "What the check found."),
        "episode_ids": (pl.List(TEXT), "The episodes at fault. Null if the whole batch is."),
        "details": (TEXT, "JSON: one row per expectation, or for drift one per category."),
        "profile": (TEXT, "JSON: for drift, each episode's shares, for later baselines."),
        "episodes": (INTEGER, "The number of episodes in the batch."),
        "labels_sequence": (
            INTEGER,
            "The `sequence` of the batch's latest label completion when checked.",
        ),
        "checks_version": (TEXT, "A hash of the thresholds and the pinned baseline."),
        "result_id": (TEXT, "The row's unique id."),
        "checked_at": (TIMESTAMP, "When the check ran."),
        "episode_messages": (pl.List(TEXT), "What is wrong with each of `episode_ids`."),
    },
    partition=None,
)
ACCEPTANCES = Table(
    "acceptances",
    "Someone's decision to release what a failed check holds. Relabeling voids it.",
    {
        **_CHECK,
        "episode_id": (TEXT, "The episode at fault. Null if the whole batch is."),
        "reason": (TEXT, "Why the data was released."),
        "accepted_by": (TEXT, "The user's login name."),
        "accepted_at": (TIMESTAMP, "When the data was released."),
    },
    partition=None,
)
BASELINES = Table(
    "baselines",
    "A dataset's pinned drift baseline. The row with the highest sequence is current.",
    {
        "dataset": (TEXT, "The dataset's name."),
        "sequence": (INTEGER, "The row's number, counted per dataset."),
        "result_ids": (pl.List(TEXT), "The pinned drift results. Empty for a rolling baseline."),
        "written_at": (TIMESTAMP, "When the row was written."),
    },
    partition=None,
)
EVALUATIONS = Table(
    "evaluations",
    "A metric of an evaluation or a probe.",
    {
        "evaluation_id": (TEXT, "A hash of what was scored, and against what."),
        "label": (TEXT, "The label, or `probe:<role>`."),
        "metric": (TEXT, "The metric's name."),
        "value": (REAL, "The metric, pooled over the episodes."),
        "low": (REAL, "The lower bound of the 95% interval."),
        "high": (REAL, "The upper bound of the 95% interval."),
        "chance": (REAL, "The score of a baseline that never looks at the video."),
        "subset_mean": (REAL, "The mean of the metric's values per subset."),
        "episodes": (INTEGER, "The number of episodes scored."),
        "model": (TEXT, "The model behind the labels."),
        "prompt_version": (TEXT, "A hash of the model's prompt."),
        "judge": (TEXT, "The model that graded captions."),
        "references_uri": (TEXT, "Where the references were read from."),
        "references_version": (TEXT, "A hash of the references, and of how they were used."),
        "evaluated_at": (TIMESTAMP, "When the evaluation ran."),
    },
    partition=None,
)
EVALUATED_EPISODES = Table(
    "evaluated_episodes",
    "An episode's counts in an evaluation, used to compare two evaluations on the same episodes.",
    {
        "evaluation_id": (TEXT, "The evaluation."),
        "episode_id": (TEXT, "`<dataset>/<key>`."),
        "tally": (TEXT, "JSON: the counts whose sums give the metrics."),
    },
    partition=None,
)
