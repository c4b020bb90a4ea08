"""The table of people's corrections."""

import polars as pl

from flora_assets.lake.table import INTEGER, REAL, TEXT, TIMESTAMP, Table

ACTION = pl.Struct({"segment_id": TEXT, "start_s": REAL, "end_s": REAL, "caption": TEXT})

REVIEWS = Table(
    "reviews",
    "What a person says about a stretch of an episode. The table only grows.",
    {
        "episode_id": (TEXT, "`<dataset>/<key>`."),
        "revision": (TEXT, "A hash of the episode's video, to which the row attaches."),
        "sequence": (INTEGER, "Counts the revision's edits. An edit may have several rows."),
        "change": (
            TEXT,
            "`accept`, `caption`, `boundary`, `split`, `merge`, `add`, `delete`, `quality`, "
            "`outcome` or `undo`.",
        ),
        "label": (TEXT, "`action`, `dense`, `outcome`, or `episode`: it has no other action."),
        "segment_id": (TEXT, "The person's action. Null where one is deleted."),
        "start_s": (REAL, "Seconds on the episode's clock."),
        "end_s": (REAL, "The end, excluded."),
        "caption": (TEXT, "The action's."),
        "quality": (INTEGER, "1 failure, 2 suboptimal, 3 normal."),
        "score": (INTEGER, "The outcome, from 1 to 5."),
        "rationale": (TEXT, "The model's, for a quality that is accepted."),
        "replaced": (pl.List(ACTION), "The actions whose place it takes."),
        "spared": (pl.List(ACTION), "The model's actions at the same time, which stay."),
        "undoes": (INTEGER, "For an undo, the edit's sequence."),
        "reviewer": (TEXT, "Who."),
        "reviewed_at": (TIMESTAMP, "When."),
        "batch_id": (TEXT, "The episode's batch at the time."),
    },
    partition=None,
)
