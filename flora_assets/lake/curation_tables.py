"""The tables of curation."""

import polars as pl

from flora_assets.errors import FloraError
from flora_assets.lake.table import BOOLEAN, INTEGER, REAL, TEXT, TIMESTAMP, Table
from flora_assets.lake.tables import INTERVAL, TRACK
from flora_assets.registry import LABELS

DERIVED_STEPS = ("skills", "clips")
"""Steps that only rearrange a batch's labels."""

_ACTION = {
    "episode_id": (TEXT, "`<dataset>/<key>`."),
    "segment_id": (TEXT, "The action."),
}
_SKILL = {
    "skill": (TEXT, "The taxonomy's name for the caption's verb, or `unmapped`."),
    "object": (TEXT, "The noun that the verb acts on."),
    "hand": (TEXT, "`left`, `right` or `both`. Null where the caption does not say."),
}
_DERIVED = {
    "labels_sequence": (INTEGER, "The batch's last completion of a label at the time."),
    "batch_id": (TEXT, "The batch, which is also the Dagster partition."),
}
_CAPTION = {"caption": (TEXT, "One imperative line.")}

SKILLS = Table(
    "skills",
    "A caption as a canonical skill, object and hand.",
    {**_ACTION, **_CAPTION, "verb": (TEXT, "As the caption has it."), **_SKILL, **_DERIVED},
)
SKILL_COVERAGE = Table(
    "skill_coverage",
    "The captioned clips of one skill, embodiment and quality, as of the last refresh.",
    {
        "skill": _SKILL["skill"],
        "embodiment": (TEXT, "The robot, or kind of demonstrator."),
        "quality": (TEXT, "The clips' worst: `normal`, `suboptimal`, `failure` or `unknown`."),
        "clips": (INTEGER, "How many."),
        "hours": (REAL, "Their length."),
        "held_hours": (REAL, "Of that, what has not passed its checks."),
    },
    partition=None,
)
MIXTURES = Table(
    "mixtures",
    "A version of a manifest: how it was made. It is written after its rows, and never changes.",
    {
        "manifest": (TEXT, "The recipe's name."),
        "version": (INTEGER, "Counts the name's rows."),
        "manifest_id": (TEXT, "A hash of the recipe and the rows."),
        "recipe": (TEXT, "JSON."),
        "table_versions": (TEXT, "JSON: the Delta version of each table, which is pinned."),
        "funnel": (TEXT, "JSON: the clips and hours that each condition removed."),
        "shares": (TEXT, "JSON: each skill's and cell's share of the hours, before and after."),
        "clips": (INTEGER, "Its rows."),
        "hours": (REAL, "Their length, unweighted."),
        "created_at": (TIMESTAMP, "When."),
    },
    partition=None,
)
TRAINING_MANIFESTS = Table(
    "training_manifests",
    "A clip chosen for training.",
    {
        **_ACTION,
        **INTERVAL,
        **_CAPTION,
        **_SKILL,
        "weight": (REAL, "How often to show it in an epoch."),
        "split": (TEXT, "`train` or `validation`."),
        "dataset": (TEXT, "The dataset's name."),
        "embodiment": (TEXT, "The robot, or kind of demonstrator."),
        "task": (TEXT, "The episode's instruction."),
        "source_uri": (TEXT, "The main camera's file."),
        "source_start_s": (REAL, "Where the clip begins in that file, which may be packed."),
        "source_end_s": (REAL, "Where it ends."),
        "tracks": (pl.List(TRACK), "Where each camera's frames are."),
        "revision": (TEXT, "A hash of the episode's video."),
        "manifest_id": (TEXT, "The manifest."),
    },
    partition="manifest_id",
)

_CLIP_FLAGS = {
    "is_uncertain": (BOOLEAN, "An end is open, or it meets an unresolved seam."),
    "is_reviewed": (BOOLEAN, "A person has accepted or corrected its interval and caption."),
    "by_tiny_model": (BOOLEAN, "One of its labels only proves the installation."),
    "status": (TEXT, "The caption's, or `no_caption`."),
    **_DERIVED,
}
# The `clips` view adds these from `episodes`.
_CLIP_VIEW_COLUMNS = {
    *("duration_s", "dataset", "embodiment", "task", "metadata", "recorded_at", "revision"),
    "passed_checks",
}
# Programs may read columns by position, so these labels' columns keep their place.
_LEADING_LABELS = ("outcome", "rubric", "dense")


def clips_table() -> Table:
    """Return the table of clips, with the columns that each registered label gives it."""
    columns = {**_ACTION, **INTERVAL, **_CAPTION, **_SKILL}
    for name in _LEADING_LABELS:
        columns |= LABELS[name].clip_columns
    columns |= _CLIP_FLAGS
    for name in (name for name in LABELS if name not in _LEADING_LABELS):
        if taken := sorted(set(LABELS[name].clip_columns) & {*columns, *_CLIP_VIEW_COLUMNS}):
            raise FloraError(f"The label {name} cannot add {taken[0]} to clips, which has it.")
        columns |= LABELS[name].clip_columns
    return Table(
        "clips", "An action with all of its labels, and people's corrections applied.", columns
    )
