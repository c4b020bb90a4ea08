"""The tables of what users bring in: labels, and facts about episodes."""

from flora_assets.lake.table import TEXT, TIMESTAMP, Table

IMPORT = "import"
"""The `origin` of an imported label."""
IMPORT_SUFFIX = ":(imported)"
"""A label's imported rows are written by a step of its name with this added."""

_SHARED = {
    "episode_id": (TEXT, "`<dataset>/<key>`."),
    "source_uri": (TEXT, "The file or dataset that it came from."),
    "imported_at": (TIMESTAMP, "When it was imported."),
}

IMPORTED_LABELS = Table(
    "imported_labels",
    "One label of one episode, as imported. The latest row for the two is current.",
    {
        **_SHARED,
        "revision": (TEXT, "A hash of the episode's video. The label applies to that video."),
        "label": (TEXT, "`segments`, `outcome`, `dense`, or `rubric:<name>`."),
        "rows": (TEXT, "JSON: its rows. Segments may have captions. Null if it was removed."),
    },
    partition=None,
)
IMPORTED_METADATA = Table(
    "imported_metadata",
    "All that has been imported about an episode. The latest row for it is current.",
    {
        **_SHARED,
        "metadata": (TEXT, "JSON: keys that are added to the source's own, or replace them."),
        "recorded_at": (TIMESTAMP, "Its `recorded_at`, if it has one."),
        "revision": (TEXT, "A hash of the video that it is about, if that had been read."),
    },
    partition=None,
)
