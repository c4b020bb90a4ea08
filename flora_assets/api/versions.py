"""Listing a lake's label versions, and choosing which of them are current."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from flora_assets.api.postprocess import postprocess_and_curate
from flora_assets.catalog.completions import CHANGE_LEASE, Change, changes
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.views import connect
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.core.text import count
from flora_assets.errors import UsageError
from flora_assets.lake.leases import lease
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import COMPLETIONS
from flora_assets.pipeline.backlog import backlog
from flora_assets.pipeline.versions import Switch, can_undo, undo_change, use_trial, use_versions

_VERSIONS = """
    WITH made AS (FROM completions WHERE settings NOT NULL AND empty_status(step) NOT NULL),
    covered AS (
        SELECT made.dataset, step, label_version, count(DISTINCT recording_id) AS episodes
        FROM made JOIN episodes USING (batch_id)
        WHERE status = 'ok' AND coalesce(list_contains(recordings, recording_id), true) GROUP BY ALL
    ),
    active AS (
        SELECT dataset, step, label_version, count(*) AS shown FROM current_steps GROUP BY ALL
    )
    SELECT dataset, step, label_version AS version, model, prompt_version,
           coalesce(episodes, 0) AS episodes, coalesce(shown, 0) AS current_episodes,
           any_value(settings) AS settings, min(written_at) AS made_at
    FROM made
    LEFT JOIN covered USING (dataset, step, label_version)
    LEFT JOIN active USING (dataset, step, label_version)
    GROUP BY ALL ORDER BY dataset, step, made_at
"""
_STILL_CURRENT = """
    SELECT dataset, step, model, count(*) FROM current_steps
    WHERE change_id = ? AND empty_status(step) NOT NULL GROUP BY ALL ORDER BY ALL
"""
_SHORTEST_PREFIX = 6
_BEFORE = "before:"


@dataclass(frozen=True)
class UseResult:
    """What became current."""

    changes: list[Row]
    """Each has dataset, step, model, version, previous_version and episodes."""
    notes: list[str]
    undo: str | None = None
    """What to use in order to undo just this change. None if it replaced nothing."""

    @property
    def previous_versions(self) -> list[str]:
        """The versions that were replaced. Using them reaches every episode that has them."""
        replaced = (row for row in self.changes if row["previous_version"] != row["version"])
        return list(dict.fromkeys(filter(None, (row["previous_version"] for row in replaced))))


def list_versions(lake: Lake) -> list[Row]:
    """Return each label version of the lake and of its trials, with what produced it."""
    rows = []
    for trial in (None, *lake.trials()):
        for row in connect(lake.trial(trial)).sql(_VERSIONS).pl().to_dicts():
            made_with = json.loads(row.pop("settings"))
            row["settings"] = {
                **{key: value for key, value in made_with["model"].items() if key != "name"},
                **made_with["settings"],
            }
            not_current = {"current_episodes": 0} if trial else {}
            rows.append(row | not_current | {"trial": trial, "prompt": made_with["prompt"]})
    return rows


def use(lake: Lake, targets: Sequence[str], settings: Settings, progress: Progress) -> UseResult:
    """Make a trial's labels, or these versions, current. Then rebuild clips and checks."""
    failed_before, notes = _failed_labels(lake), []
    change = Change.new(" ".join(targets).lower())
    with lease(lake, CHANGE_LEASE):
        lake.require_not_forgetting()
        if len(targets) == 1 and targets[0].lower() in lake.trials():
            switches = use_trial(lake, lake.trial(targets[0]), change)
        elif len(targets) == 1 and targets[0].startswith(_BEFORE):
            switches = undo_change(lake, undone_id := _find_change(lake, targets[0]), change)
            notes += _not_undone(lake, undone_id)
        else:
            switches = use_versions(lake, [_find_version(lake, each) for each in targets], change)
    # With no switch, an earlier attempt may have been killed after its commit.
    made = [each.id for each in changes(lake) if each.target == change.target]
    datasets = load_datasets(lake)
    changed = [datasets[name] for name in sorted({switch.dataset for switch in switches})]
    if made:
        from flora_assets.definitions.runner import restore_instance  # Dagster imports slowly.

        restore_instance(lake)
        postprocess_and_curate(lake, datasets.values(), settings, progress)
    if failed := _failed_labels(lake) - failed_before:
        notes.append(
            f"Among the labels now in use, {len(failed):,} failed that had not before, such as "
            f"{' of '.join(min(failed))}. `flora sql 'FROM failures'` lists them."
        )
    for dataset in changed:
        if any(switch.step in pilot.specs for pilot in dataset.pilots for switch in switches):
            notes.append(
                f"{dataset.name}: any other episodes stay as they are. To label them alike, run "
                "`flora label` with the same settings."
            )
        if left := backlog(lake, dataset):
            steps = ", ".join(dict.fromkeys(step for each in left.values() for step in each))
            batches = count(len(left), "batch")
            notes.append(f"{dataset.name}: {steps} are still to be labeled in {batches}.")
    undo = f"{_BEFORE}{made[-1]}" if made and can_undo(lake, made[-1]) else None
    return UseResult(_totals(switches), notes, undo)


def _failed_labels(lake: Lake) -> set[tuple[str, str]]:
    return set(connect(lake).sql("SELECT DISTINCT step, episode_id FROM failures").fetchall())


def _not_undone(lake: Lake, change_id: str) -> list[str]:
    rows = connect(lake).execute(_STILL_CURRENT, [change_id]).fetchall()
    return [
        f"{dataset}: {step} from {model} is still in use for {count(episodes, 'episode')}, with no "
        "earlier label to go back to. `flora label` with other settings replaces it."
        for dataset, step, model, episodes in rows
    ]


def _find_change(lake: Lake, target: str) -> str:
    if (change_id := target.removeprefix(_BEFORE)) not in (each.id for each in changes(lake)):
        raise UsageError(
            f"The lake has no change {change_id}. `flora lake versions` lists the versions to use."
        )
    return change_id


def _find_version(lake: Lake, target: str) -> str:
    labeled = set(lake.read(COMPLETIONS, ref=lake.ref).drop_nulls("settings")["label_version"])
    found = [version for version in labeled if version.startswith(target.lower())]
    if len(found) != 1 or len(target) < _SHORTEST_PREFIX:
        raise UsageError(
            f"{target} is not a trial, or one version of the lake's own labels. "
            "`flora lake versions` lists both. A trial is used by its name, and alone."
        )
    return str(found[0])


def _totals(switches: list[Switch]) -> list[Row]:
    episodes = Counter[tuple[str | None, ...]]()
    keys = ("dataset", "step", "model", "version", "previous_version")
    for switch in switches:
        episodes[tuple(getattr(switch, key) for key in keys)] += switch.episodes
    return [dict(zip(keys, key, strict=True)) | {"episodes": n} for key, n in episodes.items()]
