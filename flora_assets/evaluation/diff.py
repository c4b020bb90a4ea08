"""Comparing a trial's labels with the current ones, which needs no references."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from duckdb import DuckDBPyConnection

from flora_assets.catalog.views import connect
from flora_assets.core.notices import model_notices
from flora_assets.errors import FloraError
from flora_assets.labels.base import Agreement
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import NOT_FAILURES

_STATUS = """
    SELECT step, episode_id, label_status.status, model, revision, task
    FROM label_status JOIN episodes USING (episode_id)
"""
# Of a version's calls, only the answering model and the label are known.
_COST = """
    SELECT count(*), sum(cost) FROM model_calls
    WHERE episode_id IN (SELECT unnest($ids)) AND model IN (SELECT unnest($models))
      AND if(kind = 'seam', 'segments', kind) = $label
      AND ref = current_ref()
"""
_USABLE = ("ok", "no_actions")


@dataclass(frozen=True)
class Diff:
    """How a trial's labels differ from the current ones."""

    trial: str
    labels: list[Row]
    """For each label: the episodes compared, their mean agreement, and each side's model,
    failed episodes, calls and cost on them."""
    episodes: list[Row]
    """The episodes that differ, most first. Each has episode_id, label, agreement and both
    sides' labels in short."""
    notices: list[str]
    against: str | None = None
    """The trial that stands in for the current labels."""


class _Side:
    """The labels of the lake, or of one trial."""

    def __init__(self, lake: Lake) -> None:
        self.views: DuckDBPyConnection = connect(lake)
        self.status: dict[str, dict[str, Row]] = defaultdict(dict)

    def load_status(self, ids: list[str] | None = None) -> None:
        query = (
            f"FROM ({_STATUS}) WHERE $ids IS NULL OR episode_id IN (SELECT unnest($ids::TEXT[]))"
        )
        for row in self.views.sql(query, params={"ids": ids}).pl().to_dicts():
            self.status[row["step"]][row["episode_id"]] = row

    def rows(self, step: str, ids: list[str]) -> dict[str, list[Row]]:
        name, _, variant = step.partition(":")
        label = LABELS[name]
        columns, source = "own.*", f'"{label.table.name}" AS own'
        if label.per == "action":
            columns += ", segments.start_s, segments.end_s"
            source += " JOIN segments USING (episode_id, segment_id)"
        query = f"SELECT {columns} FROM {source} WHERE episode_id IN (SELECT unnest($ids))"
        rows = defaultdict(list)
        for row in self.views.sql(query, params={"ids": ids}).pl().to_dicts():
            if row.get(label.variant_column or "", "") == variant:
                rows[row["episode_id"]].append(row)
        for episode_rows in rows.values():
            episode_rows.sort(key=lambda row: (row.get("start_s") or 0, row.get("end_s") or 0))
        return rows

    def totals(self, step: str, ids: list[str]) -> Row:
        status = [self.status[step][id_] for id_ in ids]
        models = sorted({row["model"] for row in status} - {None})
        values = {"ids": ids, "models": models or [""], "label": label_of(step)}
        ((calls, cost),) = self.views.execute(_COST, values).fetchall()
        fine = (*_USABLE, *NOT_FAILURES, "not_applicable")
        failed = sum(row["status"] not in fine for row in status)
        return {"model": ", ".join(models), "failed": failed, "calls": calls, "cost": cost}


def diff(current_lake: Lake, trial_lake: Lake, top: int) -> Diff:
    """Compare the episodes that both have labeled, and list the `top` that differ most."""
    current, trial = _Side(current_lake), _Side(trial_lake)
    trial.load_status()
    current.load_status(sorted({id_ for rows in trial.status.values() for id_ in rows}))
    labels, differing = list[Row](), list[tuple[float, Row]]()
    for step in sorted(trial.status, key=lambda step: (list(LABELS).index(label_of(step)), step)):
        ours, theirs = current.status[step], trial.status[step]
        ids = [id_ for id_ in theirs if id_ in ours and _is_same_episode(ours[id_], theirs[id_])]
        if not ids:
            continue
        label, old, new = LABELS[label_of(step)], current.rows(step, ids), trial.rows(step, ids)
        agreements: dict[str, Agreement] = {
            id_: label.compare(old[id_], new[id_])
            for id_ in ids
            if ours[id_]["status"] in _USABLE and theirs[id_]["status"] in _USABLE
        }
        shares = [each.share for each in agreements.values()]
        agreement = fmean(shares) if shares else None
        row = {"label": step, "episodes": len(shares), "agreement": agreement}
        labels.append(
            row
            | {"measure": label.agreement_measure}
            | {f"current_{key}": value for key, value in current.totals(step, ids).items()}
            | {f"trial_{key}": value for key, value in trial.totals(step, ids).items()}
        )
        for id_, each in agreements.items():
            if each.share < 1:
                shown = {"agreement": each.share, "current": each.current, "trial": each.trial}
                distance = 1 - each.share if each.distance is None else each.distance
                differing.append((distance, {"episode_id": id_, "label": step} | shown))
    if not labels:
        raise FloraError(
            f"No episode of the trial {trial_lake.trial_name} has that label on the other side. "
            "Label them without --trial, or compare two trials with --against."
        )
    differing.sort(key=lambda pair: (-pair[0], pair[1]["episode_id"]))
    models = [name for row in labels for name in (row["current_model"], row["trial_model"])]
    episodes = [row for _, row in differing[:top]]
    names = str(trial_lake.trial_name), current_lake.trial_name
    return Diff(names[0], labels, episodes, model_notices(models), names[1])


def _is_same_episode(one: Row, other: Row) -> bool:
    return all(one[key] == other[key] for key in ("revision", "task"))
