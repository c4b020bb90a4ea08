"""Noticing a file whose ids have passed to other videos since it was last imported."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping

from flora_assets.catalog.copies import same_footage
from flora_assets.catalog.forgotten import forgotten
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row, Table

Values = dict[str, str]
"""What a file says of one episode: JSON, by metadata key or by label."""


def values_of(rows: Iterable[Row]) -> Values:
    """Return the values in one episode's rows of `imported_metadata` or `imported_labels`."""
    values: Values = {}
    for row in rows:
        if "metadata" in row:
            values |= {key: json.dumps(v) for key, v in json.loads(row["metadata"]).items()}
        elif row["rows"]:  # An end is cut to the episode's length, so it may not be the file's.
            values[row["label"]] = json.dumps([r | {"end_s": 0} for r in json.loads(row["rows"])])
    return values


def described(key: str, values: Values) -> list[str]:
    """Return texts for the names and values, whose hashes stay once the episode is forgotten."""
    return [text for n, value in values.items() for text in (f"{key} {n}", f"{key} {n} {value}")]


def outdated_keys(
    lake: Lake, table: Table, dataset_id: str, lines: Mapping[str, tuple[str, Values]]
) -> set[str]:
    """Return the keys about which a file must not be believed.

    `lines` has, by key, the revision that the key has now and what the file says. A line that says
    what it said of its key's earlier video, and not what is known of the present one, suggests the
    old numbering. Unless more lines have changed than that, none of those keys is believed.
    """
    imports = defaultdict(list)
    for row in lake.read(table, dataset_id=dataset_id).sort("imported_at").to_dicts():
        imports[row["key"], row["revision"], row["imported_at"]].append(row)
    by_key, by_video = defaultdict(list), defaultdict[str, Values](dict)
    for (key, revision, _), rows in imports.items():
        by_key[key].append((revision, values := values_of(rows)))
        by_video[revision] |= values
    footage = same_footage(lake, {revision for revision, _ in lines.values()})
    texts = (text for key, (_, values) in lines.items() for text in described(key, values))
    erased = forgotten(lake, "import", texts, dataset_id)
    repeated, changed = set(), set()
    for key, (revision, values) in lines.items():
        earlier = [old for video, old in by_key[key] if video and video not in footage[revision]]
        shared = {name: value for name, value in values.items() if f"{key} {name}" in erased}
        is_erased = bool(shared) and erased.issuperset(described(key, shared))
        if not (is_erased or any(_agree(values, old) for old in earlier)):
            changed |= {key} if earlier else set()
        elif not any(_agree(values, by_video[video]) for video in footage[revision]):
            repeated.add(key)
    return repeated | changed if repeated and len(repeated) >= len(changed) else set()


def _agree(one: Values, other: Values) -> bool:
    shared = one.keys() & other.keys()
    return bool(shared) and all(one[name] == other[name] for name in shared)
