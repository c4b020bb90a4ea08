"""The table `clips`, to which every registered label may add columns."""

from flora_assets.errors import FloraError
from flora_assets.labels.registry import LABELS
from flora_assets.lake.curation_tables import CLIP_ACTION, CLIP_FLAGS
from flora_assets.lake.table import Table

# The `clips` view adds these from `episodes` and `scans`.
_CLIP_VIEW_COLUMNS = {
    *("duration_s", "dataset", "embodiment", "task", "metadata", "recorded_at", "revision"),
    *("passed_checks", "active_start_s", "active_end_s", "longest_pause_s", "idle_share", "jerk"),
    *("grips", "dead_channels", "saturated_channels", "nan_share", "extra_rows", "black_share"),
    *("frozen_share", "unusualness", "duplicate_of", "original_revision", "source_success"),
}


def clip_column_names() -> set[str]:
    """Return the names that a question cannot take, since `clips` or `outcomes` has them."""
    in_outcomes = {"model", "model_score", "imported_score", "reviewed_score", "outcome_status"}
    in_episodes = {"fps", "cameras", "source_uri", "error"}
    while_mixing = {"random_key", "weight", "split", "cell", "day", "week", "month"}
    return {*clips_table().columns, *_CLIP_VIEW_COLUMNS, *in_outcomes, *in_episodes, *while_mixing}


def clips_table() -> Table:
    """Return the table of clips, with the columns that each registered label gives it."""
    columns = dict(CLIP_ACTION)
    for name, label in LABELS.items():
        if taken := sorted(set(label.clip_columns) & {*columns, *CLIP_FLAGS, *_CLIP_VIEW_COLUMNS}):
            raise FloraError(
                f"The label {name} cannot add {taken[0]} to clips, which has it. "
                "Give the column another name."
            )
        columns |= label.clip_columns
    description = "An action with all of its labels, and people's corrections applied."
    return Table("clips", description, columns | CLIP_FLAGS)
