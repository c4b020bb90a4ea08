"""What every label declares. Tables, views, assets, settings and checks derive from it."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from operator import eq
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar, cast

import polars as pl

from flora_assets.config.schema import Model, RoleName, Settings, Source
from flora_assets.config.section import Section
from flora_assets.core.identity import digest
from flora_assets.core.text import without_control_characters
from flora_assets.errors import EpisodeError, FloraError
from flora_assets.inference.profile import ServerProfile
from flora_assets.inference.question import Failure
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.checks import Check, DriftMeasure, Suite, holds, row_key, unique
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.table import Columns, Row, Table
from flora_assets.lake.tables import ABSTENTIONS
from flora_assets.signals.robot import Robot
from flora_assets.video.recording import Recording

Options = TypeVar("Options", bound=Section)
NO_TASK = Failure("no_task", "this label needs the episode's instruction: pass --task")
HELD = "held"
"""The status of an episode that no model was asked about, because the scan holds it."""


@dataclass(frozen=True)
class Inputs:
    """The rows of the labels that another label reads."""

    rows: Mapping[tuple[str, str], Sequence[Row]] = field(default_factory=dict)
    """By label and episode."""
    versions: tuple[str, ...] = ()
    """The label versions that the rows come from."""
    imported: frozenset[str] = frozenset()
    """The episodes for which the label itself was imported, so that no model need be asked."""
    taught: Mapping[str, Sequence[Row]] = field(default_factory=dict)
    """By episode, the rows that examples gave. With a model, the unsure episodes are left out."""

    @classmethod
    def of(cls, rows: Mapping[str, Iterable[Row]], versions: Iterable[str] = ()) -> Self:
        """Group each label's rows by episode."""
        grouped = defaultdict(list)
        for label, label_rows in rows.items():
            for row in label_rows:
                grouped[label, row["episode_id"]].append(row)
        return cls(grouped, tuple(versions))


@dataclass(frozen=True)
class Agreement:
    """How alike two versions of one episode's label are."""

    share: float
    """From 0 to 1, where 1 means that they agree."""
    current: str
    trial: str
    """`current` and `trial` are each side's label, in short."""
    distance: float | None = None
    """From 0 to 1, to list the largest differences first. By default, 1 minus `share`."""


class Label(ABC, Generic[Options]):
    """A kind of label. Subclass `ModelLabel` or `ComputedLabel`, not this class."""

    name: ClassVar[str]
    """Its name in `--only`, in `labels`, and as a table of flora.toml."""
    table: ClassVar[Table]
    """Where its rows go. The view and the Dagster asset have this table's name."""
    options_type: type[Options] = cast(Any, Section)
    """The keys of its table in flora.toml. Each needs a default."""
    per: ClassVar[Literal["episode", "action", "interval"]] = "episode"
    """Whether it has rows for every episode, a row for every action, or any number of intervals."""
    reads: ClassVar[tuple[str, ...]] = ()
    """The labels whose rows it needs. They run first."""
    needs_task: ClassVar[bool] = False
    """If true, an episode without an instruction gets a `no_task` row."""
    clip_columns: ClassVar[Columns] = {}
    """The columns that it adds to `clips`."""
    checks: ClassVar[tuple[Check, ...]] = ()
    """Its own checks, besides `parse_failures` and `invariants`, which every label gets."""
    drift: ClassVar[DriftMeasure | None] = None
    """How to compare a batch with the baseline, if it should be compared."""
    code_version: ClassVar[int] = 1
    """Raise it when the code gives other rows. They are rebuilt, from stored answers if any."""

    role: ClassVar[RoleName | None] = None
    """Which of the three configured models answers. None for a computed label."""
    group: ClassVar[str] = "labels"
    """Its asset group in the Dagster UI."""
    reads_signals: ClassVar[bool] = False
    """Whether it reads the robot's state and action, and so runs again when those change."""
    is_scan: ClassVar[bool] = False
    """Whether it is part of the scan, which always runs first."""
    variant_column: ClassVar[str | None] = None
    """For a label that runs once for each of its `variants`: the column that names the variant."""
    variants_hint: ClassVar[str] = "has no settings or variants to run"
    """What to tell the user when the settings name no variant."""
    arguments_add: ClassVar[bool] = False
    """If true, variants given as arguments join those of earlier calls, and replace none."""
    is_optional: ClassVar[bool] = False
    """If true, the user is not told that it was skipped for want of variants."""
    part_of: ClassVar[str | None] = None
    """A label that stands for this one too in `--only`, and whose view also shows its rows."""
    reads_failed_rows: ClassVar[bool] = False
    """If false, an episode gets an `input_failed` row when a label in `reads` failed on it."""
    empty_status: ClassVar[str] = "not_applicable"
    """What `label_status` shows for an episode that got no rows."""
    needs_rows: ClassVar[bool] = False
    """For intervals: whether a batch without any row fails its checks."""
    failed_share: ClassVar[pl.Expr] = (pl.col("status") != "ok").mean()
    """How much of one episode failed, from 0 to 1, as an aggregate of its rows."""
    shown_columns: ClassVar[tuple[str, ...]] = ()
    """What `flora label` prints for a single episode. By default, all of its own columns."""
    agreement_measure: ClassVar[str] = "equal values"
    """What `compare` measures, for `flora diff`."""
    unhashed_options: ClassVar[Mapping[str, Any]] = {}
    """Option values that are left out of the label version. Never change an entry.

    To add an option without making old labels stale, list the value that keeps the old behavior.
    Defaults are not left out as such, so that changing a default gives a new version.
    """

    def __init__(self, spec: LabelSpec, inputs: Inputs | None = None) -> None:
        self.spec, self.inputs = spec, inputs or Inputs()
        known = self.options_type.model_fields
        options = {**self.unhashed_options, **spec.options}
        self.options = self.options_type.model_validate(
            {name: value for name, value in options.items() if name in known}
        )

    @classmethod
    def read_options(cls, settings: Settings) -> Options:
        """Return the options to label with. Override it to depend on other settings."""
        options: Options = getattr(settings, cls.name, None) or cls.options_type()
        return options

    @classmethod
    def source_options(cls, options: Options, source: Source, robot: Robot) -> dict[str, Any]:
        """Return the options that come from a source's own settings, or from its signals."""
        return {}

    @classmethod
    def suited_options(
        cls, options: Options, model: Model, server: ServerProfile
    ) -> dict[str, Any]:
        """Return other defaults, for a server that takes only `model.max_frames` images."""
        return {}

    @classmethod
    def made_by(cls, options: Mapping[str, Any]) -> "type[Label[Any]]":
        """Return the class that makes its rows under these stored options. By default, this one."""
        return cls

    @classmethod
    def read_prompt(cls, options: Options) -> str:
        """Return the text of the prompt template. A computed label has none."""
        return ""

    @classmethod
    def variants(cls, settings: Settings) -> list[dict[str, Any]]:
        """Return the variants that the settings ask for, each as JSON with a `name`."""
        return []

    @classmethod
    def variant_columns(cls, variants: Iterable[Row]) -> dict[str, str]:
        """Return the SQL of any columns that these variants add to the view `clips`, by name."""
        return {}

    @property
    def version(self) -> str:
        """A hash of everything that shapes its rows, including the versions of its inputs."""
        own = digest(self.name, self.spec.identity(), self.code_version, *self._hashed(), length=16)
        return digest(own, *self.inputs.versions, length=16) if self.reads else own

    def _hashed(self) -> list[object]:
        """Return whatever else a subclass adds to the version."""
        return []

    def input_rows(self, label: str, recording: Recording) -> Sequence[Row]:
        """Return this episode's rows of a label in `reads`, in order of time."""
        if label not in self.reads:
            raise KeyError(f"{self.name} must list {label} in `reads`")
        rows = self.inputs.rows.get((label, recording.episode_id), ())
        return sorted(rows, key=_time_order)

    def actions(self, recording: Recording) -> list[Row]:
        """Return this episode's actions, in order. The label must read `segments`."""
        return [row for row in self.input_rows("segments", recording) if row["status"] == "ok"]

    def skip_reason(self, recording: Recording) -> Failure | None:
        """Return why this episode cannot be labeled, or None if it can."""
        if self.needs_task and recording.task is None:
            return NO_TASK
        for label in () if self.reads_failed_rows else self.reads:
            for row in self.input_rows(label, recording):
                if row["status"] == NO_TASK.status:
                    return NO_TASK
                if row["status"] in ABSTENTIONS:
                    return Failure(row["status"], row["error"])
                if row["status"] != "ok":
                    return Failure("input_failed", f"it reads {label}, which is {row['status']}")
        return None

    def failure_rows(self, recording: Recording, failure: Failure) -> list[Row]:
        """Return the rows of an episode that failed as a whole."""
        if self.per == "action":
            return [failed(failure, segment_id=a["segment_id"]) for a in self.actions(recording)]
        return [failed(failure)]

    def with_provenance(self, recording: Recording, rows: Iterable[Row]) -> list[Row]:
        """Add the columns that every label's rows have."""
        shared: Row = {
            "episode_id": recording.episode_id,
            "revision": recording.revision,
            "status": "ok",
            "origin": "model" if self.role else "signals" if self.reads_signals else "computed",
            **self.spec.provenance(),
        }
        if self.variant_column:
            shared[self.variant_column] = self.spec.variant_name
        if isinstance(rows, Mapping):
            raise FloraError(f"The label {self.name} must return a list of rows, not one row.")
        return [shared | {name: _printable(value) for name, value in row.items()} for row in rows]

    @classmethod
    def compare(cls, current: Sequence[Row], trial: Sequence[Row]) -> Agreement:
        """Compare two versions of one episode's rows. Rows of actions have their intervals."""
        columns = [name for name in cls.table.own_columns if name != "segment_id"]
        old, new = (
            [", ".join(str(row[name]) for name in columns) for row in rows]
            for rows in (current, trial)
        )
        share = sum(map(eq, old, new)) / max(len(old), len(new)) if old or new else 1
        return Agreement(share, "; ".join(old), "; ".join(new))

    @classmethod
    def example_rows(cls, recording: Recording) -> list[Row]:
        """Return typical rows, which stand in for real ones in estimates and prompt checks."""
        return []

    @classmethod
    def expected_keys(cls, labels: BatchLabels) -> pl.DataFrame:
        """Return the keys for which a batch should have rows of this label."""
        episodes = labels.episodes.drop_nulls("task") if cls.needs_task else labels.episodes
        if cls.per != "action":
            return episodes.select("episode_id")
        actions = labels.rows("segments").filter(status="ok").join(episodes, "episode_id", "semi")
        return actions.select("episode_id", "segment_id")

    @classmethod
    def invariants(cls, labels: BatchLabels) -> Suite:
        """Return what must be true of its rows, whatever a model said."""
        rows = labels.values(cls.name)
        if cls.per == "interval":
            start, end = pl.col("start_s"), pl.col("end_s")
            is_inside = start.ge(0) & start.lt(end) & end.le(pl.col("duration_s") + 1e-6)
            rule = holds("is_inside", "an interval is empty, or outside its episode")
            return Suite(rows.with_columns(is_inside=is_inside), [rule])
        key = row_key("segment_id" if cls.per == "action" else None, cls.variant_column)
        rows = rows.with_columns(key=key, is_there=pl.col("status").is_not_null())
        return Suite(rows, [unique("key"), holds("is_there", "a row is missing")])

    @classmethod
    def clip_values(cls, rows: pl.DataFrame, actions: pl.DataFrame) -> pl.DataFrame:
        """Return `clip_columns` for a batch, by `episode_id` or by it and `segment_id`.

        By default they are copied from the label's columns of the same names.
        """
        keys = ["episode_id", "segment_id"] if cls.per == "action" else ["episode_id"]
        # Repeated rows fail the `invariants` check, and give the clip no value.
        return rows.select(*keys, *cls.clip_columns).unique(keys, keep="none")


class ComputedLabel(Label[Options]):
    """A label that code computes from the episode and from other labels, with no model."""

    @abstractmethod
    def compute(self, recording: Recording) -> list[Row]:
        """Return one episode's rows. Raise `EpisodeError` to fail that episode alone."""

    def rows(self, recording: Recording) -> list[Row]:
        """Return one episode's finished rows, or rows that say why there are none."""
        failure = self.skip_reason(recording)
        try:
            rows = self.failure_rows(recording, failure) if failure else self.compute(recording)
        except EpisodeError as error:
            rows = self.failure_rows(recording, Failure(error.status, str(error)))
        return self.with_provenance(recording, rows)


def failed(failure: Failure, **columns: Any) -> Row:
    """Return a row that records a failure, with these other columns."""
    return asdict(failure) | columns


def _printable(value: object) -> object:
    """Parsing JSON can bring back the control characters that were removed from an answer."""
    if isinstance(value, list):
        return list(map(_printable, value))
    return without_control_characters(value) if isinstance(value, str) else value


def _time_order(row: Row) -> tuple[float, float, str]:
    return row.get("start_s") or 0, row.get("end_s") or 0, row.get("segment_id") or ""
