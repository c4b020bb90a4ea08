"""One sealed batch: its recordings, and the steps it has finished."""

import json
import secrets
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

import polars as pl

from flora_assets.catalog.arrivals import stored_recording
from flora_assets.catalog.completions import (
    Completions,
    Group,
    commit,
    completions,
    groups,
    has_newer_inputs,
)
from flora_assets.catalog.datasets import Dataset, load_dataset
from flora_assets.catalog.names import Names
from flora_assets.core.storage import is_reachable
from flora_assets.errors import FloraError, SourceError
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.curation_tables import DERIVED_STEPS
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row, Table
from flora_assets.lake.tables import ARRIVALS, EPISODES, NOT_FAILURES, SOURCE_FAILURES
from flora_assets.video.recording import Recording


@dataclass(frozen=True)
class StepResult:
    """The rows that a step has made for some of a batch's recordings."""

    table: Table
    step: str
    version: str
    rows: list[Row]
    recordings: frozenset[str]
    spec: LabelSpec | None = None
    imported: frozenset[str] = frozenset()
    """As in `completions`."""


@dataclass(frozen=True)
class Batch:
    """A fixed group of one dataset's recordings, which is labeled as one Dagster partition.

    Its state is read once, when it is loaded. `only` and `groups` narrow it, and share that state.
    """

    lake: Lake
    batch_id: str
    dataset: Dataset
    members: list[Row]
    """The `arrivals` rows of its recordings that are in their source, in order of episode id."""
    sealed: frozenset[str]
    """Every recording that it has ever had, under any ref."""
    history: list[Row]
    """Its completions, in order."""
    episodes: dict[str, Row]
    """The `episodes` row of each recording that has been read."""
    _results: dict[str, pl.DataFrame] = field(default_factory=dict)

    @classmethod
    def load(cls, lake: Lake, batch_id: str) -> Self:
        """Load a batch from the lake."""
        lake.require_not_forgetting()
        # Pointers are read first, so that all that they point to is there.
        history = lake.collect(completions(lake).filter(batch_id=batch_id).sort("sequence"))
        arrivals = lake.read(ARRIVALS, batch_id=batch_id)
        dataset = load_dataset(lake, arrivals["dataset_id"][0]) if arrivals.height else None
        if dataset is None:
            raise FloraError(f"The lake at {lake.uri} has no batch {batch_id}.")
        last = latest(arrivals.lazy().filter(ref=lake.ref), "recording_id").filter(removed=False)
        names = Names({dataset.id: dataset.name}, {dataset.id: dataset.source.path})
        members = names.joined(last).sort("episode_id").collect().to_dicts()
        read = lake.read(EPISODES, batch_id=batch_id).to_dicts()
        episodes = {row["recording_id"]: row for row in read}
        sealed = frozenset(arrivals["recording_id"])
        return cls(lake, batch_id, dataset, members, sealed, history.to_dicts(), episodes)

    @cached_property
    def episode_ids(self) -> dict[str, str]:
        """Each member's episode id, by its recording id."""
        return {member["recording_id"]: member["episode_id"] for member in self.members}

    @property
    def ids(self) -> frozenset[str]:
        """The members' recording ids."""
        return frozenset(self.episode_ids)

    @cached_property
    def recordings(self) -> list[Recording]:
        """The members that are readable."""
        if not self.ids <= self.episodes.keys():
            raise self.not_yet("episodes")
        found = (stored_recording(m, self.episodes[m["recording_id"]]) for m in self.members)
        return list(filter(None, found))

    def only(self, recordings: Collection[str] | None) -> Self:
        """Return it with only these members, or for None with all."""
        if recordings is None:
            return self
        wanted = set(recordings)
        return replace(self, members=[m for m in self.members if m["recording_id"] in wanted])

    def groups(self) -> list[Self]:
        """Return it in parts whose members have the same labels and settings, pilots' included."""
        return [
            replace(
                self.only(group.recordings),
                dataset=self.dataset.for_group(self.batch_id, group.recordings),
            )
            for group in self._groups(self.ids)
        ]

    @property
    def group(self) -> Group:
        """For one of its `groups`: the completions that cover it."""
        (group,) = self._groups(self.ids)
        return group

    @property
    def done(self) -> Completions:
        """For one of its `groups`: the current completion of each labeling step."""
        return self.group.done

    @property
    def labels_sequence(self) -> int:
        """Its last labeling step. Clips and checks that record an earlier one are out of date."""
        made = (row["sequence"] for row in self.history if row["step"] not in DERIVED_STEPS)
        return max(made, default=0)

    def not_yet(self, step: str) -> FloraError:
        """Return the error for a step that is needed, and has not run."""
        return FloraError(f"Batch {self.batch_id} has no {step} yet: materialize them first.")

    def require_source(self) -> None:
        """Raise if the whole source is unreachable, so that no episode is marked as missing."""
        if not is_reachable(self.dataset.source.path):
            raise SourceError(f"{self.dataset.source.path} cannot be reached.")

    def rows(self, table: Table, pointers: Iterable[Row]) -> pl.DataFrame:
        """Return the members' rows that these completions point to."""
        rows = self._stored_rows(table, pointers, self.ids)
        ids = pl.col("recording_id").replace_strict(self.episode_ids, return_dtype=pl.String)
        return rows.with_columns(episode_id=ids).select(*table.columns)

    def frame(self, table: Table, rows: Iterable[Row]) -> pl.DataFrame:
        """Return rows as a data frame, with the ids of their batch and their recordings."""
        recordings = {episode: recording for recording, episode in self.episode_ids.items()}
        own = ({"recording_id": recordings.get(row.get("episode_id", ""))} | row for row in rows)
        return table.frame(row | {"batch_id": self.batch_id} for row in own)

    def write(self, results: Sequence[StepResult]) -> None:
        """Write these steps' rows, and make them current in one commit."""
        merged: dict[tuple[str, str], StepResult] = {}
        for each in results:
            if other := merged.get((each.step, each.version)):
                ids, imported = other.recordings | each.recordings, other.imported | each.imported
                each = replace(each, rows=other.rows + each.rows, recordings=ids, imported=imported)
            merged[each.step, each.version] = each
        self.complete(list(filter(None, map(self.stage, merged.values()))))

    def complete(self, rows: list[Row]) -> None:
        """Commit completions of this batch."""
        self.history.extend(commit(self.lake, rows))

    def completion(self, step: str, version: str, recordings: Collection[str]) -> Row:
        """Return a completion of a step for these recordings, yet to be committed."""
        return {
            "batch_id": self.batch_id,
            "dataset_id": self.dataset.id,
            "recordings": None if self.sealed.issubset(recordings) else sorted(recordings),
            "step": step,
            "label_version": version,
        }

    def stage(self, result: StepResult) -> Row | None:
        """Write a step's rows, which nothing shows yet, and return the completion that will.

        Return None if the step changes nothing, since a completion outdates the batch's clips.
        """
        frame = self.frame(result.table, result.rows)
        frame = frame.with_columns(label_version=pl.lit(result.version))
        completion = self._describe(result, frame)
        earlier = [(each, each.done.get(result.step)) for each in self._groups(result.recordings)]
        is_same = all(
            row
            and row["label_version"] == result.version
            and self.has_rows(result.table, row, frame, group.recordings)
            for group, row in earlier
        )
        if is_same and all(_is_repeated(completion, group, result.spec) for group, _ in earlier):
            return None
        if is_same and len(ids := {row["result_id"] for _, row in earlier if row}) == 1:
            return completion | {"result_id": ids.pop()}
        result_id = secrets.token_hex(8)
        self.lake.append(result.table, frame.with_columns(result_id=pl.lit(result_id)))
        return completion | {"result_id": result_id}

    def has_rows(
        self, table: Table, pointer: Row, rows: pl.DataFrame, recordings: Collection[str]
    ) -> bool:
        """Return whether a completion already gives these recordings the same values as `rows`."""
        columns = [c for c in table.stored_schema if c not in ("result_id", "label_version")]
        new = rows.filter(pl.col("recording_id").is_in(list(recordings)))
        old = self._stored_rows(table, [pointer], recordings)
        return sorted(map(repr, old[columns].rows())) == sorted(map(repr, new[columns].rows()))

    def _groups(self, recordings: Iterable[str]) -> list[Group]:
        return groups(recordings, self.history, self.dataset.piloted_recordings)

    def _stored_rows(
        self, table: Table, pointers: Iterable[Row], recordings: Collection[str]
    ) -> pl.DataFrame:
        ids = [row["result_id"] for row in pointers]
        if unread := set(ids) - self._results.keys():
            is_wanted = pl.col("result_id").is_in(unread)
            rows = self.lake.read(table, is_wanted, batch_id=self.batch_id)
            self._results.update({id_: rows.filter(result_id=id_) for id_ in unread})
        frames = [pl.DataFrame(schema=table.stored_schema), *(self._results[id_] for id_ in ids)]
        return pl.concat(frames).filter(pl.col("recording_id").is_in(list(recordings)))

    def _describe(self, result: StepResult, rows: pl.DataFrame) -> Row:
        statuses = [row.get("status", "ok") for row in result.rows]
        pairs = zip(rows["recording_id"], statuses, strict=True)
        changes = (member["signals_changed_at"] for member in self.only(result.recordings).members)
        completion = self.completion(result.step, result.version, result.recordings) | {
            "failures": sum(status not in NOT_FAILURES for status in statuses),
            "source_failures": sum(status in SOURCE_FAILURES for status in statuses),
            "held": sorted({id_ for id_, status in pairs if status == "held"}),
            "imported": sorted(result.imported),
            "signals_changed_at": max(filter(None, changes), default=None),
        }
        if spec := result.spec:
            completion |= spec.provenance() | {"settings": json.dumps(spec.identity())}
        return completion


def _is_repeated(new: Row, group: Group, spec: LabelSpec | None) -> bool:
    """Return whether a group's current completion says the same, and no input has run since."""
    done = group.done
    old = done[new["step"]]
    seen = new["signals_changed_at"]
    is_rescanned = done.get("motion", old)["sequence"] > old["sequence"]
    return (
        not has_newer_inputs(new["step"], done)
        and not (spec and spec.skips_idle and is_rescanned)
        and not (seen and seen > (old["signals_changed_at"] or datetime.min.replace(tzinfo=UTC)))
        and all(bool(old[key]) == bool(new[key]) for key in ("failures", "source_failures"))
        and group.recordings.isdisjoint(set(old["imported"] or ()) ^ set(new["imported"]))
    )
