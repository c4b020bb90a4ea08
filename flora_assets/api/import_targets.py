"""Finding the episodes that a file's ids mean, and the ids that must not be believed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from flora_assets.catalog.changes import require_same_videos
from flora_assets.catalog.datasets import Dataset, load_datasets
from flora_assets.catalog.episode_names import EpisodeNames, require_one
from flora_assets.catalog.forget_targets import SHOWN_DIGITS
from flora_assets.catalog.import_history import Values, outdated_keys, values_of
from flora_assets.catalog.views import connect
from flora_assets.core.text import count
from flora_assets.errors import UsageError
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row, Table

_EPISODES = """
    SELECT episode_id, dataset, recording_id, revision, duration_s FROM episodes
    WHERE coalesce(dataset = ?, true) ORDER BY 1
"""


@dataclass(frozen=True)
class Target:
    """The episode that a file's id names."""

    dataset: Dataset
    episode_id: str
    recording_id: str
    revision: str | None
    duration_s: float
    names_video: bool
    """Whether the file said which video it means, as `<id>@<revision>`."""

    @property
    def key(self) -> str:
        """The episode's key in its dataset."""
        return self.episode_id.partition("/")[2]

    def row(self, uri: str, now: datetime) -> Row:
        """Return the columns that the two tables of imports share."""
        ids = {"recording_id": self.recording_id, "revision": self.revision, "key": self.key}
        return ids | {"dataset_id": self.dataset.id, "source_uri": uri, "imported_at": now}


def find_targets(lake: Lake, names: Collection[str], dataset: str | None) -> dict[str, Target]:
    """Find the episode of each name that is an id or a key, with or without `@<revision>`."""
    datasets = load_datasets(lake)
    if dataset and dataset not in datasets:
        raise UsageError(f"There is no dataset {dataset}, only {', '.join(datasets)}.")
    rows = connect(lake).sql(_EPISODES, params=[dataset]).pl().to_dicts()
    by_id, found = {row["episode_id"]: row for row in rows}, dict[str, Target]()
    known = EpisodeNames(by_id)
    for name in sorted(names):
        id_, _, digits = (name, "", "") if known.matches(name) else name.rpartition("@")
        ids = [i for i in known.matches(id_) if (by_id[i]["revision"] or "").startswith(digits)]
        require_one(name, ids, "pass --dataset")
        if ids:
            own = by_id[ids[0]] | {"dataset": datasets[by_id[ids[0]]["dataset"]]}
            found[name] = Target(**own, names_video=bool(digits))
    uses = Counter(each.episode_id for each in found.values())
    if twice := [id_ for id_, times in uses.items() if times > 1]:
        raise UsageError(f"{twice[0]} is named in two ways, such as by its id and by its key.")
    for each in datasets.values():
        read = (t for t in found.values() if t.dataset is each)
        require_same_videos(lake, each, {t.episode_id: t.revision for t in read if t.revision})
    return found


def outdated_ids(
    lake: Lake, table: Table, targets: Mapping[str, Target], lines: Mapping[str, list[Row]]
) -> list[str]:
    """Return the file's ids that meant other videos when it was imported before."""
    plain = {name: each for name, each in targets.items() if not each.names_video}
    by_dataset: dict[str, dict[str, tuple[str, Values]]] = defaultdict(dict)
    for name, each in plain.items():
        by_dataset[each.dataset.id][each.key] = each.revision or "", values_of(lines.get(name, ()))
    keys = {id_: outdated_keys(lake, table, id_, own) for id_, own in by_dataset.items()}
    return [name for name, each in plain.items() if each.key in keys[each.dataset.id]]


def describe_outdated(uri: str, targets: Mapping[str, Target], outdated: list[str]) -> list[str]:
    """Return the note on these ids, if there are any."""
    return [
        f"Left out {count(len(outdated), 'episode')}: {', '.join(outdated[:10])}. These ids have "
        f"passed to other videos, and {uri} says what was imported for the earlier ones. Give it "
        "today's ids. If a row is right as it is, name its video, as in "
        f"{first.episode_id}@{(first.revision or '')[:SHOWN_DIGITS]}."
        for first in (targets[name] for name in outdated[:1])
    ]
