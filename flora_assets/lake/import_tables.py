"""The tables of what users bring in: labels, and facts about episodes."""

from flora_assets.lake.table import TEXT, TIMESTAMP, Table
from flora_assets.lake.tables import CHANGE, DATASET, EPISODE

IMPORT = "import"
"""The `origin` of an imported label."""
IMPORT_SUFFIX = ":(imported)"
"""A label's imported rows are written by a step of its name with this added."""

_SHARED = {
    **EPISODE,
    **DATASET,
    "revision": (TEXT, "A hash of the video that it is about, if that had been read."),
    "key": (TEXT, "The name or number by which the file meant it."),
    "source_uri": (TEXT, "The file or dataset that it came from."),
    "imported_at": (TIMESTAMP, "When it was imported."),
}

IMPORTED_LABELS = Table(
    "imported_labels",
    "One label of one recording, as imported. The latest row for the two is current.",
    {
        **_SHARED,
        "label": (TEXT, "`segments`, `outcome`, `dense`, or `rubric:<name>`."),
        "rows": (TEXT, "JSON: its rows. Segments may have captions. Null if it was removed."),
        **CHANGE,
    },
)
IMPORTED_METADATA = Table(
    "imported_metadata",
    "All that has been imported about a recording. The latest row for it is current.",
    {
        **_SHARED,
        "metadata": (TEXT, "JSON: keys that are added to the source's own, or replace them."),
        "recorded_at": (TIMESTAMP, "Its `recorded_at`, if it has one."),
    },
)
