"""Where references come from."""

from flora_assets.config.rows import CSV_SUFFIXES, JSON_SUFFIXES
from flora_assets.core.storage import to_uri
from flora_assets.evaluation.references import References, read_references
from flora_assets.evaluation.reviews import read_reviews
from flora_assets.evaluation.subtasks import read_subtasks
from flora_assets.lake.store import Lake

FROM_REVIEWS = "reviews"


def locate_references(given: str) -> str:
    """Return the URI for a `--references` value. `reviews` is returned unchanged."""
    return given if given == FROM_REVIEWS else to_uri(given)


def is_file(uri: str) -> bool:
    """Return whether a URI names a CSV or JSON Lines file."""
    return uri.lower().endswith((*CSV_SUFFIXES, *JSON_SUFFIXES))


def load_references(lake: Lake, uri: str, label: str) -> References:
    """Load a label's references from the reviews, a file, or a LeRobot dataset's subtasks."""
    if uri == FROM_REVIEWS:
        return read_reviews(lake, label)
    is_dataset = label in ("segments", "captions") and not is_file(uri)
    return read_subtasks(lake, uri) if is_dataset else read_references(uri, label)
