"""The Python API. Each `flora` command but the two servers is a method of `Flora`.

Methods import what they need when they are called, so that `flora --help` starts at once.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from flora_assets.core.progress import Progress
from flora_assets.errors import FloraError, UsageError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation
    from pydantic import BaseModel

    from flora_assets.api.benchmark import BenchmarkResult
    from flora_assets.api.checks import Acceptance, Baseline, CheckReport
    from flora_assets.api.demo import DemoResult
    from flora_assets.api.doctor import DoctorReport
    from flora_assets.api.imports import ImportResult
    from flora_assets.api.label import Estimate, LabelResult
    from flora_assets.api.mix import ManifestSummary
    from flora_assets.api.ownership import ForgetResult
    from flora_assets.api.scan import ScanResult
    from flora_assets.api.status import Status
    from flora_assets.api.versions import UseResult
    from flora_assets.config.schema import Settings
    from flora_assets.evaluation.compare import Comparison
    from flora_assets.evaluation.diff import Diff
    from flora_assets.evaluation.evaluate import Evaluation
    from flora_assets.evaluation.probe import ProbeReport
    from flora_assets.export.formats import ExportResult
    from flora_assets.inference.context import RunContext
    from flora_assets.lake.store import Lake
    from flora_assets.pipeline.renaming import Renaming
    from flora_assets.pipeline.tidying import TidyResult
    from flora_assets.training.folder import ModelCard
    from flora_assets.training.samples import DatasetCard

Names: TypeAlias = str | Sequence[str]
Keys: TypeAlias = str | int | Sequence[str | int]
Paths: TypeAlias = str | Path | Sequence[str | Path]
Questions: TypeAlias = "type[BaseModel] | Sequence[Mapping[str, Any]]"


class Flora:
    """Labels video into one lake, and queries, checks, mixes and exports the labels.

    Keywords have the names of the commands' flags, and a flag that can be repeated takes one value
    or a list. A method raises `FloraError` where its command would exit with 1 or 2. It may be
    called from any thread, and inside a running event loop.

    Args:
        lake: The lake's folder or URL. By default $FLORA_LAKE, or ./flora-lake.
        config: The settings file. By default $FLORA_CONFIG, or ./flora.toml if it exists.
        progress: True to show progress and warnings on stderr, or a `Progress` to receive them.
    """

    def __init__(
        self,
        lake: str | Path | None = None,
        config: str | Path | None = None,
        *,
        progress: bool | Progress = False,
    ) -> None:
        self.lake = str(lake or os.environ.get("FLORA_LAKE") or "flora-lake")
        config = config or os.environ.get("FLORA_CONFIG")
        self.config = Path(config).expanduser() if config else None
        self.progress = progress

    def __repr__(self) -> str:
        return f"Flora(lake={self.lake!r}, config={self.config!r})"

    @overload
    def label(self, *sources: Paths, dry_run: Literal[True], **keywords: Any) -> Estimate: ...

    @overload
    def label(
        self,
        *sources: Paths,
        server: Names | None = ...,
        model: str | None = ...,
        preset: str | None = ...,
        task: str | None = ...,
        name: str | None = ...,
        rubric: Paths | None = ...,
        only: Names | None = ...,
        retry_failed: bool = ...,
        keep_stale: bool = ...,
        fps: float | None = ...,
        max_cost: float | None = ...,
        limit: int | None = ...,
        episodes: Keys | None = ...,
        trial: str | None = ...,
        questions: Questions | None = ...,
        label_imported: bool = ...,
        postprocess: bool = ...,
        dry_run: Literal[False] = ...,
    ) -> LabelResult: ...

    def label(  # type: ignore[misc]
        self,
        *sources: Paths,
        server: Names | None = None,
        model: str | None = None,
        preset: str | None = None,
        task: str | None = None,
        name: str | None = None,
        rubric: Paths | None = None,
        only: Names | None = None,
        retry_failed: bool = False,
        keep_stale: bool = False,
        fps: float | None = None,
        max_cost: float | None = None,
        limit: int | None = None,
        episodes: Keys | None = None,
        trial: str | None = None,
        questions: Questions | None = None,
        label_imported: bool = False,
        postprocess: bool = True,
        dry_run: bool = False,
    ) -> LabelResult | Estimate:
        """Label whatever in the sources is not labeled yet.

        An episode that fails does not raise: it is listed in the result's `failures`. Reaching a
        spending cap raises `SpendingCapError`, whose `result` says what was done.

        Args:
            sources: Datasets, folders of videos, or single videos. By default, flora.toml's.
            server: The base URL of an OpenAI-style server, ending in /v1.
            model: The model's name, for all three roles.
            preset: qwen, nvidia-flora, laptop or tiny.
            task: The instruction for episodes that have none.
            name: The dataset's name in the lake. By default, the last part of its path.
            rubric: Rubric files to grade by.
            only: The labels to write, with any that they read. By default, all.
            retry_failed: Ask again where every earlier answer was bad.
            keep_stale: Keep each dataset's earlier models and prompts, and do not relabel.
            fps: The frame rate of RLDS or HDF5 files.
            max_cost: Stop before spending more than this.
            limit: Label only this many episodes of each dataset, spread over it, as a pilot.
            episodes: Label only these, by key or id, in a list or separated by commas.
            trial: Keep the labels apart under this name, for `diff`, `eval` and `lake_use`.
            questions: In place of flora.toml's: a Pydantic model with a field for each, or
                dictionaries with the keys of `[[questions]]`.
            label_imported: Also ask the models about labels that were imported.
            postprocess: Also build clips, run the checks and refresh the manifests. If false,
                the next `label`, `check` or `mix` does that.
            dry_run: Only estimate the calls, tokens and cost.
        """
        from flora_assets.api import label
        from flora_assets.api.arguments import (
            as_list,
            choose_sources,
            episode_keys,
            require_range,
        )
        from flora_assets.config.questions import questions_of
        from flora_assets.pipeline.plan import LabelOptions

        with self._working() as progress:
            require_range("--limit", limit, 1)
            settings = self._settings(
                server=server,
                model=model,
                preset=preset,
                rubric=rubric,
                only=only,
                questions=questions_of(questions) if isinstance(questions, type) else questions,
                label_imported=label_imported or None,
                spending=None if max_cost is None else {"max_cost": max_cost},
            )
            chosen = choose_sources(settings, as_list(*sources), task=task, name=name, fps=fps)
            options = LabelOptions(
                retry_failed,
                relabel=not keep_stale,
                limit=limit,
                episodes=episode_keys(episodes),
                trial=trial,
            )
            if dry_run:
                return label.dry_run(self.lake, chosen, settings, options, progress)
            return label.label(
                self.lake, chosen, settings, options, progress, postprocess=postprocess
            )

    def scan(
        self,
        *sources: Paths,
        task: str | None = None,
        name: str | None = None,
        fps: float | None = None,
        limit: int | None = None,
        episodes: Keys | None = None,
        top: int = 10,
        pictures: str | Path | None = None,
    ) -> ScanResult:
        """Find grips, idle time, faulty cameras and copies. It calls no model.

        Args:
            sources, task, name, fps, limit, episodes: As for `label`.
            top: How many of the worst episodes to list.
            pictures: A folder for a picture of each dataset, as a model will get it.
        """
        from flora_assets.api.arguments import (
            as_list,
            choose_sources,
            episode_keys,
            require_range,
        )
        from flora_assets.api.scan import scan
        from flora_assets.labels.settings import load_settings
        from flora_assets.pipeline.plan import LabelOptions

        with self._working() as progress:
            require_range("--limit", limit, 1)
            require_range("--top", top, 0)
            settings = load_settings(self.config)
            chosen = choose_sources(settings, as_list(*sources), task=task, name=name, fps=fps)
            options = LabelOptions(limit=limit, episodes=episode_keys(episodes))
            return scan(
                self.lake,
                chosen,
                settings,
                options,
                progress,
                top,
                Path(pictures) if pictures else None,
            )

    def import_labels(
        self, source: str | Path, *, dataset: str | None = None, remove: bool = False
    ) -> ImportResult:
        """Import labels, which then come before a model's. It calls no model.

        Args:
            source: A file of references as `eval` takes them, or a LeRobot dataset with subtasks.
                A dataset that is not in the lake is scanned first.
            dataset: The dataset of ids that are only keys.
            remove: Take these labels out again.
        """
        from flora_assets.api.imports import has_source, import_labels
        from flora_assets.core.storage import to_uri
        from flora_assets.evaluation.reference_loader import is_file
        from flora_assets.labels.settings import load_settings

        if not is_file(uri := to_uri(str(source))) and not has_source(self.lake, uri):
            self.scan(source, name=dataset)
        with self._working() as progress:
            lake, settings = self._open(to_write=True), load_settings(self.config)
            return import_labels(lake, uri, dataset, settings, progress, remove=remove)

    def import_metadata(self, file: str | Path, *, dataset: str | None = None) -> ImportResult:
        """Add a CSV, JSON Lines or parquet file's columns to its episodes' `metadata`.

        Args:
            file: It has a row for each episode, with its id or its key.
            dataset: The dataset of ids that are only keys.
        """
        from flora_assets.api.imports import import_metadata
        from flora_assets.core.storage import to_uri

        with self._working():
            return import_metadata(self._open(to_write=True), to_uri(str(file)), dataset)

    def compare(
        self, *groups: Names, by: str = "policy", dataset: Names | None = None
    ) -> Comparison:
        """Return each group's success rate and failure modes, and for two their difference.

        Args:
            groups: Values of `by`. By default, all.
            by: A metadata key, a column of the view `outcomes`, a question, day, week or month.
            dataset: Compare only within these datasets.
        """
        from flora_assets.api.arguments import as_list
        from flora_assets.catalog.views import connect
        from flora_assets.evaluation.compare import compare
        from flora_assets.labels.settings import load_settings

        with self._working():
            score = load_settings(self.config).checks.success_score
            return compare(connect(self._open()), by, as_list(*groups), as_list(dataset), score)

    def sql(
        self,
        query: str | None = None,
        *,
        set: Mapping[str, object] | None = None,
        trial: str | None = None,
        lazy: bool = False,
    ) -> DuckDBPyRelation:
        """Run SQL or a named query. Call `.pl()`, `.df()` or `.fetchall()` on the result.

        Args:
            query: Leave it out to list the views and the named queries.
            set: Values that the query reads with `getvariable('name')`.
            trial: Query this trial's labels.
            lazy: Run the query only as its rows are read, so that they need not fit in memory.
                Errors that occur then are DuckDB's own.
        """
        from flora_assets.api.sql import list_views_and_queries, run_query

        with self._working() as progress:
            if query is None:
                return list_views_and_queries()
            return run_query(self._open().open_trial(trial), query, set or {}, progress, lazy=lazy)

    def connect(self) -> DuckDBPyConnection:
        """Return a DuckDB connection with the lake's views, as of now, for many queries."""
        from flora_assets.catalog.views import connect

        return connect(self.lake)

    def status(self) -> Status:
        """Return what is labeled, left, stale and failed, and what it cost."""
        from flora_assets.api.status import status
        from flora_assets.labels.settings import load_settings

        with self._working():
            settings = load_settings(self.config)
            return status(self._open(), settings)

    def doctor(
        self, *, server: Names | None = None, model: str | None = None, preset: str | None = None
    ) -> DoctorReport:
        """Examine the model servers again, and store in the lake what they take.

        If a check fails, this raises `ServerError`, whose `result` is the whole report.
        """
        from flora_assets.api.doctor import doctor
        from flora_assets.lake.store import Lake

        with self._working() as progress:
            settings = self._settings(server=server, model=model, preset=preset)
            return doctor(Lake(self.lake), settings, _run(settings, progress))

    def diff(self, trial: str, *, against: str | None = None, top: int = 10) -> Diff:
        """Compare a trial's labels with the current ones: agreement, cost and worst episodes.

        Args:
            trial: The name that `label` was given.
            against: Compare with this other trial.
            top: How many of the differences to list.
        """
        from flora_assets.api.arguments import require_range
        from flora_assets.evaluation.diff import diff

        with self._working():
            require_range("--top", top, 0)
            lake = self._open()
            return diff(lake.open_trial(against), lake.open_trial(trial), top)

    def lake_versions(self) -> list[dict[str, Any]]:
        """Return each version of the labels, with the model, prompt and settings that made it."""
        from flora_assets.api.versions import list_versions

        with self._working():
            return list_versions(self._open())

    def lake_use(self, *targets: Names) -> UseResult:
        """Make a trial's labels current, or go back to earlier versions. No model is called.

        Args:
            targets: One trial's name, versions from `lake_versions`, or an earlier result's `undo`.
        """
        from flora_assets.api.arguments import as_list
        from flora_assets.api.versions import use
        from flora_assets.labels.settings import load_settings

        with self._working() as progress:
            settings = load_settings(self.config)
            return use(self._open(to_write=True), as_list(*targets), settings, progress)

    def lake_forget(self, target: str, *, yes: bool = False) -> ForgetResult:
        """Remove a dataset or an episode for good, with all that was made from it.

        Args:
            target: A dataset's name, an episode's id, or `id@revision` for one of an id's videos.
            yes: Do it. Otherwise this only says what would go.
        """
        from flora_assets.api.ownership import forget

        with self._working() as progress:
            return forget(self._open(to_write=yes), target, progress, yes=yes)

    def lake_rename(self, old: str, new: str) -> Renaming:
        """Rename a dataset, in its labels, reviews and manifests too. No model is called."""
        from flora_assets.api.ownership import rename

        with self._working() as progress:
            return rename(self._open(to_write=True), old, new, progress)

    def lake_tidy(self, *, keep_hours: int = 1, drop_superseded: bool = False) -> TidyResult:
        """Merge small files, and delete those that nothing needs.

        Args:
            keep_hours: How long a replaced file stays, for queries that are still reading it.
            drop_superseded: Also delete labels that a later version has replaced.
        """
        from flora_assets.api.arguments import require_range
        from flora_assets.api.ownership import finish_edit
        from flora_assets.pipeline.tidying import tidy_lake

        with self._working() as progress:
            require_range("--keep-hours", keep_hours, 0, 100_000)
            finish_edit(lake := self._open(to_write=True), progress)
            return tidy_lake(lake, keep_hours, drop_superseded=drop_superseded)

    def check(self) -> CheckReport:
        """Run the quality checks that are due, and return all of their latest results."""
        from flora_assets.api.checks import check
        from flora_assets.labels.settings import load_settings

        with self._working() as progress:
            settings = load_settings(self.config)
            return check(self._open(to_write=True), settings, progress)

    def accept(
        self, *targets: Names, check: str | None = None, reason: str | None = None
    ) -> Acceptance:
        """Release what failed checks hold out of manifests.

        Args:
            targets: Datasets, batches or episodes.
            check: Accept only this check's failures.
            reason: Stored with the decision.
        """
        from flora_assets.api.arguments import as_list
        from flora_assets.api.checks import accept
        from flora_assets.labels.settings import load_settings

        with self._working() as progress:
            lake, settings = self._open(to_write=True), load_settings(self.config)
            return accept(lake, as_list(*targets), check, reason, settings, progress)

    def baseline(self, dataset: str, *batches: Names, rolling: bool = False) -> Baseline:
        """Pin the labels that a dataset's drift is measured against.

        Args:
            dataset: The dataset's name.
            batches: By default, all that have been checked so far.
            rolling: Unpin the baseline, so that it follows the latest batches again.
        """
        from flora_assets.api.arguments import as_list
        from flora_assets.api.checks import baseline

        with self._working():
            return baseline(self._open(to_write=True), dataset, as_list(*batches), rolling=rolling)

    def probe(
        self,
        *,
        episodes: int = 20,
        dataset: Names | None = None,
        only: Names | None = None,
        seconds: float = 36,
        seed: int = 0,
        server: Names | None = None,
        model: str | None = None,
        preset: str | None = None,
    ) -> list[ProbeReport]:
        """Find out whether the models look at the video. Returns a report for each role.

        Args:
            episodes: How many of the lake's episodes to sample.
            dataset: Sample only from these datasets.
            only: Some of segments, captions and outcome.
            seconds: How much of each episode to segment.
            seed: Picks the sample.
            server, model, preset: As for `label`.
        """
        from flora_assets.api.arguments import as_list, require_range
        from flora_assets.evaluation.probe import ProbeConfig, probe

        with self._working() as progress:
            require_range("--episodes", episodes, 1, 10_000)
            require_range("--seconds", seconds, 1, 600)
            settings = self._settings(server=server, model=model, preset=preset, only=only)
            config = ProbeConfig(episodes, tuple(as_list(dataset)), seconds, seed)
            return probe(self._open(to_write=True), settings, config, _run(settings, progress))

    def eval(
        self,
        label: str,
        *,
        references: str | Path,
        protocol: str = "both",
        on_reference_intervals: bool = False,
        against: str | None = None,
        trial: str | None = None,
        judge: str | None = None,
        judge_server: str | None = None,
        gpu_price: float | None = None,
        gpus: int = 1,
        server: Names | None = None,
        model: str | None = None,
        preset: str | None = None,
    ) -> Evaluation:
        """Score one of the lake's labels against references.

        Args:
            label: segments, captions, outcome, dense, rubric or answers.
            references: A CSV or JSON Lines file, a LeRobot dataset, or "reviews".
            protocol: For captions: densecaptionbench, wgo or both.
            on_reference_intervals: Caption the references' intervals, and score those captions.
            against: The id of an evaluation to compare with. By default, the last comparable one.
            trial: Score this trial's labels, not the current ones.
            judge: The model that grades captions. By default, the captioner.
            judge_server: Where the judge is served.
            gpu_price: The price of a GPU hour, to report the cost of a video hour.
            gpus: How many GPUs served the model.
            server, model, preset: As for `label`.
        """
        from flora_assets.api.arguments import one_of, require_range
        from flora_assets.evaluation.evaluate import METRICS, PROTOCOLS, EvalConfig, evaluate

        with self._working() as progress:
            require_range("--gpu-price", gpu_price, 0)
            require_range("--gpus", gpus, 1)
            config = EvalConfig(
                one_of("LABEL", label, METRICS),
                str(references),
                one_of("--protocol", protocol, PROTOCOLS),
                on_reference_intervals,
                against,
                gpu_price,
                gpus,
            )
            settings = self._settings(
                server=server, model=model, preset=preset, judge=judge, judge_server=judge_server
            )
            lake = self._open(to_write=True).open_trial(trial)
            return evaluate(lake, settings, config, _run(settings, progress))

    def benchmark(
        self,
        name: str,
        path: str | Path,
        *,
        folder: str | Path = "flora-benchmarks",
        judge: str | None = None,
        judge_server: str | None = None,
        server: Names | None = None,
        model: str | None = None,
        preset: str | None = None,
    ) -> BenchmarkResult:
        """Label and score a local copy of a public benchmark.

        Args:
            name: wgo-bench, roborewardbench or robometer.
            path: Your copy of it, or of one split.
            folder: Where to unpack it.
            judge, judge_server, server, model, preset: As for `eval`.
        """
        from flora_assets.api.arguments import one_of
        from flora_assets.api.benchmark import benchmark
        from flora_assets.evaluation.benchmarks import BENCHMARKS

        with self._working() as progress:
            name = one_of("NAME", name, BENCHMARKS)
            if not Path(path).exists():
                raise UsageError(f"{path} does not exist.")
            settings = self._settings(
                server=server,
                model=model,
                preset=preset,
                judge=judge,
                judge_server=judge_server,
                captions={"context_s": 2},
            )
            return benchmark(name, Path(path), Path(folder), self.lake, settings, progress)

    def mix(
        self, *recipes: Paths, as_of: str | None = None, dry_run: bool = False
    ) -> list[ManifestSummary]:
        """Choose and weight clips by each recipe, and publish them as a manifest.

        Args:
            recipes: Files, or pretraining, success-only, successes or recovery. By default,
                flora.toml's.
            as_of: Read the lake as this manifest, `name@version`, read it.
            dry_run: Publish nothing.
        """
        from flora_assets.api.arguments import as_list
        from flora_assets.api.mix import mix
        from flora_assets.labels.settings import load_settings

        with self._working() as progress:
            names = as_list(*recipes)
            settings = load_settings(self.config, {"recipes": names} if names else {})
            return mix(self.lake, settings, as_of, progress, dry_run=dry_run)

    def why(self, episode_id: str, *, manifest: Names | None = None) -> list[dict[str, Any]]:
        """Return a row for each of an episode's clips, with why it is in a manifest or not.

        Args:
            episode_id: `<dataset>/<key>`.
            manifest: `name` or `name@version`. By default, the latest version of each.
        """
        from flora_assets.api.arguments import as_list
        from flora_assets.api.mix import why

        with self._working():
            return why(self._open(), episode_id, as_list(manifest))

    def export(
        self,
        format: str,
        *,
        out: str | Path,
        manifest: str | None = None,
        dataset: str | None = None,
        repo_id: str | None = None,
        link: bool = False,
        layout: str = "v3",
        trim_idle: bool = False,
        discount: float = 0.95,
    ) -> ExportResult:
        """Write labels or a manifest in a trainer's format.

        Args:
            format: trainset, lerobot, groot, episodes, parquet, jsonl, webvtt or delta.
            out: A new folder; for parquet and jsonl, a new file. For delta, a folder or URL, whose
                tables are brought up to date.
            manifest: `name` or `name@version`. By default, all clips that passed their checks.
            dataset: Export only this dataset.
            repo_id: What LeRobot's trainer will call the dataset. By default, `local/<out>`.
            link: Link to the videos, and do not copy them.
            layout: For trainset: v3, or v2 for GR00T and openpi.
            trim_idle: For trainset: cut off the time before the robot first moves, and after.
            discount: For trainset: what a reward is worth one second earlier.
        """
        from flora_assets.api.arguments import one_of, require_range
        from flora_assets.export.formats import WRITERS, export, export_current_rows
        from flora_assets.export.job import gather
        from flora_assets.export.trainset.layouts import LAYOUTS

        with self._working() as progress:
            require_range("--discount", discount, 0, 1)
            if (format := one_of("FORMAT", format, [*WRITERS, "delta"])) == "delta":
                if manifest or dataset or repo_id or link or trim_idle or layout != "v3":
                    raise UsageError("The format delta has the whole lake, and takes only --out.")
                return export_current_rows(self._open(), str(out))
            out = Path(out)
            if format == "trainset" and (link or repo_id):
                raise UsageError(
                    "A trainset has its own videos and names: drop --link and --repo-id."
                )
            if format != "trainset" and (trim_idle or layout != "v3"):
                raise UsageError("--layout and --trim-idle are for the format trainset.")
            job = replace(
                gather(self.lake, manifest, dataset),
                repo_id=repo_id or f"local/{out.name}",
                link=link,
                layout=one_of("--layout", layout, LAYOUTS),
                trim_idle=trim_idle,
                discount=discount,
                progress=progress,
            )
            return export(format, job, out)

    def review(self, *, html: str | Path) -> Path:
        """Write the review page's overview as one HTML file, and return its path."""
        from flora_assets.review.pages import Pages

        with self._working():
            Path(html).write_text(Pages(self._open()).overview(standalone=True), "utf-8")
            return Path(html)

    def train_data(
        self,
        *,
        role: str,
        out: str | Path,
        references: Paths | None = None,
        source: Paths | None = None,
        rubric: Paths | None = None,
        validation: float = 0.1,
        model: str | None = None,
        preset: str | None = None,
    ) -> DatasetCard:
        """Write a training set: the questions that labeling would ask, with the right answers.

        Args:
            role: segmenter, captioner or rewarder.
            out: A new folder.
            references: Files with the right labels. By default, the lake's reviews.
            source: Read the episodes from here, and not from the lake.
            rubric: The rubrics that the references grade by.
            validation: The share of episodes to hold out.
            model, preset: The model that will be trained, which decides the frames.
        """
        from flora_assets.api.arguments import as_list, choose_sources, one_of, require_range
        from flora_assets.api.train import train_data
        from flora_assets.config.schema import ROLES
        from flora_assets.training.data import TrainingSetConfig

        with self._working() as progress:
            require_range("--validation", validation, 0, 1)
            settings = self._settings(model=model, preset=preset, rubric=rubric)
            config = TrainingSetConfig(
                one_of("--role", role, ROLES),
                Path(out),
                as_list(references),
                choose_sources(settings, as_list(source)) if source else (),
                validation,
                bool(model or preset),
            )
            return train_data(self.lake, settings, config, progress)

    def train_sft(
        self,
        *,
        data: str | Path,
        out: str | Path,
        model: str | None = None,
        epochs: float | None = None,
        steps: int | None = None,
        learning_rate: float | None = None,
        judge: str | None = None,
        judge_server: str | None = None,
    ) -> ModelCard | None:
        """Fine-tune a model on a training set. Call it again to resume.

        The card has no `model_id` if no checkpoint beat the starting model. Under `accelerate`,
        only the first process gets a card.

        Args:
            data: A folder that `train_data` wrote.
            out: The new model's folder.
            model: The model to start from. By default, the one that the set was made for.
            epochs: Passes over the samples.
            steps: Updates, in place of `epochs`.
            learning_rate: At its peak.
            judge, judge_server: The model that grades captions, and where it is served.
        """
        schedule = {"epochs": epochs, "steps": steps, "learning_rate": learning_rate}
        return self._train("sft", data, out, model, schedule, judge, judge_server)

    def train_grpo(
        self,
        *,
        data: str | Path,
        out: str | Path,
        model: str | None = None,
        epochs: float | None = None,
        steps: int | None = None,
        learning_rate: float | None = None,
        judge: str | None = None,
        judge_server: str | None = None,
    ) -> ModelCard | None:
        """Improve a fine-tuned segmenter or captioner by its rewards. See `train_sft`."""
        schedule = {"epochs": epochs, "steps": steps, "learning_rate": learning_rate}
        return self._train("grpo", data, out, model, schedule, judge, judge_server)

    def demo(
        self,
        *,
        folder: str | Path = "flora-demo",
        episodes: int = 12,
        seed: int = 0,
        draw_only: bool = False,
        server: Names | None = None,
        model: str | None = None,
    ) -> DemoResult:
        """Draw a small pick-and-place dataset with faults. Scan it, mix it, and try a model on it.

        Args:
            folder: Where to draw the dataset.
            episodes: How many to draw.
            seed: Another seed draws other episodes.
            draw_only: Stop after drawing.
            server, model: As for `label`.
        """
        from flora_assets.api.arguments import require_range
        from flora_assets.api.demo import DemoResult, run_demo
        from flora_assets.core.text import count
        from flora_assets.demo.dataset import RUBRIC, draw_dataset
        from flora_assets.labels.registry import LABELS

        with self._working() as progress:
            require_range("--episodes", episodes, 1, 1000)
            require_range("--seed", seed, 0)
            drawn = count(episodes, "episode")
            progress.info(f"Drawing {drawn} of two grippers and three cameras in {folder}")
            takes = draw_dataset(folder := Path(folder).absolute(), episodes, seed)
            if draw_only:
                return DemoResult(folder)
            settings = self._settings(
                server=server, model=model, rubric=folder / RUBRIC, only=list(LABELS.built_in)
            )
            return run_demo(folder, str(takes[0].number), self.lake, settings, progress)

    def _train(
        self,
        method: str,
        data: str | Path,
        out: str | Path,
        model: str | None,
        schedule: dict[str, Any],
        judge: str | None,
        judge_server: str | None,
    ) -> ModelCard | None:
        from flora_assets.api.arguments import given
        from flora_assets.api.train import train
        from flora_assets.training.run import TrainConfig

        with self._working() as progress:
            overrides = {method: given(schedule)}
            settings = self._settings(judge=judge, judge_server=judge_server, **overrides)
            config = TrainConfig(method, Path(data), Path(out), model)
            return train(self.lake, settings, config, progress)

    def _settings(self, **overrides: Any) -> Settings:
        from flora_assets.api.arguments import settings_with

        return settings_with(self.config, **overrides)

    def _open(self, *, to_write: bool = False) -> Lake:
        from flora_assets.lake.store import Lake

        return Lake.open(self.lake, to_write=to_write)

    @contextmanager
    def _working(self) -> Iterator[Progress]:
        """Yield where one call reports its progress, and turn file errors into `FloraError`."""
        progress = self.progress or Progress()
        if not isinstance(progress, Progress):
            from flora_assets.api.progress_bars import TerminalProgress

            progress = TerminalProgress()
        try:
            yield progress
        except OSError as error:
            raise FloraError(str(error)) from error
        finally:
            progress.close()


def _run(settings: Settings, progress: Progress) -> RunContext:
    from flora_assets.inference.context import RunContext

    return RunContext.of(settings, progress)
