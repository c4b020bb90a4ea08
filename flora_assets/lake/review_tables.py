"""The table of people's corrections."""

from operator import itemgetter

import polars as pl

from flora_assets.lake.table import BOOLEAN, INTEGER, REAL, TEXT, TIMESTAMP, Table
from flora_assets.lake.tables import EPISODE

ACTION = pl.Struct({"segment_id": TEXT, "start_s": REAL, "end_s": REAL, "caption": TEXT})
LISTED = pl.Struct(
    {**ACTION.to_schema(), "is_uncertain": BOOLEAN}
    | dict.fromkeys(("status", "origin", "caption_origin", "hand", "event"), TEXT)
)
SECOND_OPINION = "second"
"""The queue whose reviews are blind. They only measure agreement, and change no label."""
span = itemgetter("start_s", "end_s")

REVIEWS = Table(
    "reviews",
    "A person's review of an interval of an episode. The table is append-only.",
    {
        **EPISODE,
        "revision": (TEXT, "A hash of the episode's video. The review applies to that video."),
        "sequence": (INTEGER, "The edit's number, counted per revision. Its rows share it."),
        "change": (
            TEXT,
            "`accept`, `caption`, `boundary`, `split`, `merge`, `add`, `delete`, `quality`, "
            "`outcome`, `grade`, `answer`, `take` or `undo`.",
        ),
        "label": (
            TEXT,
            "`action`, `dense`, `outcome`, `rubric` or `answers`. `episode` marks that no action "
            "is missing, and `list` that the model's actions were taken whole.",
        ),
        "segment_id": (TEXT, "The action after the edit. Null if it was deleted."),
        "start_s": (REAL, "Seconds on the episode's clock."),
        "end_s": (REAL, "The end of the interval, exclusive."),
        "caption": (TEXT, "The action's caption."),
        "quality": (INTEGER, "1 failure, 2 suboptimal, 3 normal."),
        "score": (INTEGER, "The outcome, from 1 to 5."),
        "rationale": (TEXT, "The model's rationale, if its quality was accepted."),
        "name": (TEXT, "The rubric or the question."),
        "definition": (TEXT, "JSON: that rubric or question. If it changes, the review lapses."),
        "step_scores": (pl.List(REAL), "The points of each step. Null where it was not graded."),
        "value": (TEXT, "The answer."),
        "replaced": (pl.List(ACTION), "The actions that this row replaces."),
        "listed": (pl.List(LISTED), "On a first edit of actions: the model's, as they were."),
        "undoes": (INTEGER, "For an undo, the edit's sequence."),
        "edit_id": (TEXT, "The page's id for the edit, so that sending it twice saves it once."),
        "queue": (TEXT, "The queue in which the reviewer was working. `second` is blind."),
        "reviewer": (TEXT, "Who made the edit."),
        "reviewed_at": (TIMESTAMP, "When the edit was made."),
        "batch_id": (TEXT, "The recording's batch."),
    },
)
