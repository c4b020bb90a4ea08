"""The commands that put episodes and labels into the lake."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    cast,
    overload,
)

from flora_assets.api.arguments import (
    Keys,
    Names,
    Paths,
    as_list,
    episode_keys,
    given,
    require_range,
)
from flora_assets.api.commands.base import Commands

if TYPE_CHECKING:
    from pydantic import BaseModel

    from flora_assets.api.demo import DemoResult
    from flora_assets.api.doctor import DoctorReport
    from flora_assets.api.imports import ImportResult
    from flora_assets.api.label import Estimate, LabelResult
    from flora_assets.api.scan import ScanResult

Questions: TypeAlias = "type[BaseModel] | Sequence[Mapping[str, Any]]"
P = ParamSpec("P")


class _LabelMethod(Protocol[P]):
    @overload
    def __call__(self, *sources: Paths, dry_run: Literal[True], **keywords: Any) -> Estimate: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, *sources: P.args, **keywords: P.kwargs) -> LabelResult: ...


def _estimates_on_dry_run(method: Callable[Concatenate[Any, P], object]) -> _LabelMethod[P]:
    """Tell type checkers which result `label` returns, without repeating its keywords."""
    return cast("_LabelMethod[P]", method)


class LabelingCommands(Commands):
    """`label`, `scan`, `import_labels`, `import_metadata`, `doctor` and `demo`."""

    @_estimates_on_dry_run
    def label(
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
        from_examples: bool = False,
        pilot_examples: bool = False,
        postprocess: bool = True,
        dry_run: bool = False,
    ) -> LabelResult | Estimate:
        """Label whatever in the sources is not labeled yet.

        An episode that fails does not raise: it is listed in the result's `failures`. Reaching a
        spending cap raises `SpendingCapError`, whose `result` says what was done.

        Args:
            sources (SOURCE): Datasets, folders of videos, or videos. By default, flora.toml's.
            server (URL): The base URL of an OpenAI-style server, ending in /v1.
            model (NAME): The model for all three roles.
            preset (NAME): qwen, nvidia-flora, laptop or tiny.
            task (TEXT): The instruction for episodes that have none.
            name: The dataset's name in the lake. By default, the last part of its path.
            rubric (FILE): A rubric to grade by.
            only (LABEL,...): Write only these labels, and any that they read: some of segments,
                captions, outcome, dense, rubric, answers, or a plugin's.
            retry_failed: Ask again where every earlier answer was bad.
            keep_stale: Keep each dataset's earlier models and prompts, and do not relabel.
            fps: The frame rate of RLDS or HDF5 files.
            max_cost: Stop before spending more than this.
            limit: A pilot: only this many episodes of each dataset, spread over it.
            episodes (KEY,...): A pilot: only these episodes, by key or id.
            trial (NAME): Keep the labels apart under this name, to compare or score them first.
            questions: In place of flora.toml's: a Pydantic model with a field for each, or
                dictionaries with the keys of `[[questions]]`.
            label_imported: Also ask the models about labels that were imported.
            from_examples: Label each task from its episodes that were imported, or accepted in
                review. It needs no server. One that is named gets only the unsure episodes.
            pilot_examples: The same, and take a pilot's labels by a model for examples too.
            postprocess: Also build clips, run the checks and refresh the manifests. Otherwise
                the next `label`, `check` or `mix` does that.
            dry_run: Only estimate the calls, tokens and cost.
        """
        from flora_assets.api import label
        from flora_assets.api.settings import choose_sources
        from flora_assets.config.questions import questions_of
        from flora_assets.pipeline.plan import LabelOptions

        with self._working() as progress:
            require_range("--limit", limit, 1)
            settings = self._model_settings(
                server=server,
                model=model,
                preset=preset,
                rubric=rubric,
                only=only,
                questions=questions_of(questions) if isinstance(questions, type) else questions,
                label_imported=label_imported or None,
                examples=given(
                    {"enabled": from_examples or None, "from_pilots": pilot_examples or None}
                )
                or None,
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
            pictures (DIR): A folder for a picture of each dataset, as a model will get it.
        """
        from flora_assets.api.scan import scan
        from flora_assets.api.settings import choose_sources
        from flora_assets.pipeline.plan import LabelOptions

        with self._working() as progress:
            require_range("--limit", limit, 1)
            require_range("--top", top, 0)
            settings = self._settings()
            chosen = choose_sources(settings, as_list(*sources), task=task, name=name, fps=fps)
            options = LabelOptions(limit=limit, episodes=episode_keys(episodes))
            folder = Path(pictures) if pictures else None
            return scan(self.lake, chosen, settings, options, progress, top, folder)

    def import_labels(
        self, source: str | Path, *, dataset: str | None = None, remove: bool = False
    ) -> ImportResult:
        """Import actions, captions, outcomes, quality or rubric scores. It calls no model.

        Args:
            source (FILE_OR_DATASET): A file of references as `eval` takes them, or a LeRobot
                dataset with subtasks, which is scanned first if it is not in the lake. These labels
                then come before a model's.
            dataset (NAME): The dataset of ids that are only keys.
            remove: Take these labels out again.
        """
        from flora_assets.api.imports import has_source, import_labels
        from flora_assets.core.storage import to_uri
        from flora_assets.evaluation.reference_loader import is_file

        if not is_file(uri := to_uri(str(source))) and not has_source(self.lake, uri):
            self.scan(source, name=dataset)
        with self._working() as progress:
            lake, settings = self._open(to_write=True), self._settings()
            return import_labels(lake, uri, dataset, settings, progress, remove=remove)

    def import_metadata(self, file: str | Path, *, dataset: str | None = None) -> ImportResult:
        """Add columns, such as the policy, to episodes' metadata. The source is not touched.

        Args:
            file: CSV, JSON Lines or parquet, with a row for each episode and its id or key.
            dataset: As for `import_labels`.
        """
        from flora_assets.api.imports import import_metadata
        from flora_assets.core.storage import to_uri

        with self._working():
            return import_metadata(self._open(to_write=True), to_uri(str(file)), dataset)

    def doctor(
        self, *, server: Names | None = None, model: str | None = None, preset: str | None = None
    ) -> DoctorReport:
        """Find out what the model servers take, and check that they get every frame.

        The findings are stored in the lake. If a check fails, this raises `ServerError`, whose
        `result` is the whole report.

        Args:
            server, model, preset: As for `label`.
        """
        from flora_assets.api.doctor import doctor
        from flora_assets.catalog.opening import find_lake
        from flora_assets.inference.context import RunContext

        with self._working() as progress:
            settings = self._model_settings(server=server, model=model, preset=preset)
            return doctor(find_lake(self.lake), settings, RunContext.of(settings, progress))

    def demo(
        self,
        *,
        folder: str | Path = "flora-demo",
        episodes: int = 16,
        seed: int = 0,
        draw_only: bool = False,
        server: Names | None = None,
        model: str | None = None,
    ) -> DemoResult:
        """Draw a small dataset with faults, label it from five episodes, and export a training set.

        Args:
            folder (DIR): Where to draw the dataset.
            episodes: How many to draw.
            seed: Another seed draws other episodes.
            draw_only: Stop after drawing.
            server (URL): A server to write all five labels with, afterwards.
            model: As for `label`.
        """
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
            settings = self._model_settings(
                server=server, model=model, rubric=folder / RUBRIC, only=list(LABELS.built_in)
            )
            with_model = None if settings.default_model else settings
            without_model = self._settings({"examples": {"enabled": True}}).without_models()
            return run_demo(folder, takes, self.lake, without_model, with_model, progress)
