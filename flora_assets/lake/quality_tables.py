"""The append-only tables of checks and evaluations."""

import polars as pl

from flora_assets.lake.table import INTEGER, REAL, TEXT, TIMESTAMP, Table
from flora_assets.lake.tables import DATASET, EPISODE

_CHECK = {
    "batch_id": (TEXT, "The batch."),
    "asset": (TEXT, "The table that the check is on."),
    "check_name": (TEXT, "The check's name."),
    "subject": (TEXT, "A hash of the label versions that the check read."),
}

CHECK_RESULTS = Table(
    "check_results",
    "A check's result on a batch. All of a batch's results are written at once.",
    {
        **DATASET,
        **_CHECK,
        "status": (TEXT, "`passed`, `failed`, `too_little_data` or `not_applicable`."),
        "level": (TEXT, "`error`, which holds data out of manifests, or `warn`."),
        "message": (TEXT, "What the check found."),
        "scope": (TEXT, "`episode` if `check_faults` lists what is at fault, or else `batch`."),
        "details": (TEXT, "JSON: one row per expectation, or for drift one per category."),
        "profile": (TEXT, "JSON: for drift, each episode's shares, for later baselines."),
        "episodes": (INTEGER, "The number of episodes that were checked."),
        "labels_sequence": (
            INTEGER,
            "The `sequence` of the batch's latest label completion when checked.",
        ),
        "checks_version": (TEXT, "A hash of the thresholds and the pinned baseline."),
        "result_id": (TEXT, "The row's unique id."),
        "checked_at": (TIMESTAMP, "When the check ran."),
    },
)
CHECK_FAULTS = Table(
    "check_faults",
    "An episode that failed a check.",
    {
        **EPISODE,
        "message": (TEXT, "What is wrong with it."),
        "result_id": (TEXT, "The check's result."),
        "batch_id": _CHECK["batch_id"],
    },
)
ACCEPTANCES = Table(
    "acceptances",
    "Someone's decision to release what a failed check holds: an episode, or with none a "
    "batch. Relabeling voids it.",
    {
        **_CHECK,
        **EPISODE,
        "reason": (TEXT, "Why the data was released."),
        "accepted_by": (TEXT, "The user's login name."),
        "accepted_at": (TIMESTAMP, "When the data was released."),
    },
)
BASELINES = Table(
    "baselines",
    "A dataset's pinned drift baseline. The row with the highest sequence is current.",
    {
        **DATASET,
        "sequence": (INTEGER, "The row's number, counted per dataset."),
        "result_ids": (pl.List(TEXT), "The pinned drift results. Empty for a rolling baseline."),
        "written_at": (TIMESTAMP, "When the row was written."),
    },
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
)
EVALUATED_EPISODES = Table(
    "evaluated_episodes",
    "An episode's counts in an evaluation, used to compare two evaluations on the same episodes.",
    {
        "evaluation_id": (TEXT, "The evaluation."),
        **EPISODE,
        "tally": (TEXT, "JSON: the counts whose sums give the metrics."),
    },
)
