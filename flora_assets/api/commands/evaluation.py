"""The commands that measure labels, models and policies."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from flora_assets.api.arguments import Names, as_list, one_of, require_range
from flora_assets.api.commands.base import Commands
from flora_assets.errors import UsageError

if TYPE_CHECKING:
    from flora_assets.api.benchmark import BenchmarkResult
    from flora_assets.evaluation.compare import Comparison
    from flora_assets.evaluation.diff import Diff
    from flora_assets.evaluation.evaluate import Evaluation
    from flora_assets.evaluation.probe import ProbeReport


class EvaluationCommands(Commands):
    """`probe`, `diff`, `eval`, `benchmark` and `compare`."""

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
        """Find out, without references, whether the models look at the video.

        Returns a report for each role.

        Args:
            episodes: How many of the lake's episodes to sample.
            dataset (NAME): Sample only from these datasets.
            only (LABEL,...): Some of segments, captions and outcome.
            seconds: How much of each episode to segment.
            seed: Picks the sample.
            server, model, preset: As for `label`.
        """
        from flora_assets.evaluation.probe import ProbeConfig, probe
        from flora_assets.inference.context import RunContext

        with self._working() as progress:
            require_range("--episodes", episodes, 1, 10_000)
            require_range("--seconds", seconds, 1, 600)
            settings = self._model_settings(server=server, model=model, preset=preset, only=only)
            config = ProbeConfig(episodes, tuple(as_list(dataset)), seconds, seed)
            return probe(
                self._open(to_write=True), settings, config, RunContext.of(settings, progress)
            )

    def diff(self, trial: str, *, against: str | None = None, top: int = 10) -> Diff:
        """Compare a trial's labels with the current ones: agreement, cost and worst episodes.

        Args:
            trial: The trial's name.
            against (TRIAL): Compare with this other trial.
            top: How many of the differences to list.
        """
        from flora_assets.evaluation.diff import diff

        with self._working():
            require_range("--top", top, 0)
            lake = self._open()
            return diff(lake.open_trial(against), lake.open_trial(trial), top)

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
            references (FILE): A CSV or JSON Lines file, a LeRobot dataset, or `reviews`.
            protocol: For captions: densecaptionbench, wgo or both.
            on_reference_intervals: Caption the references' intervals, and score those captions.
            against (ID): An evaluation to compare with. By default, the last comparable one.
            trial: As for `sql`.
            judge (NAME): The model that grades captions. By default, the captioner.
            judge_server (URL): Where the judge is served.
            gpu_price: The price of a GPU hour, to report the cost of a video hour.
            gpus: How many GPUs served the model.
            server, model, preset: As for `label`.
        """
        from flora_assets.evaluation.evaluate import METRICS, PROTOCOLS, EvalConfig, evaluate
        from flora_assets.inference.context import RunContext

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
            settings = self._model_settings(
                server=server, model=model, preset=preset, judge=judge, judge_server=judge_server
            )
            lake = self._open(to_write=True).open_trial(trial)
            return evaluate(lake, settings, config, RunContext.of(settings, progress))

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
            folder (DIR): Where to unpack it.
            judge, judge_server, server, model, preset: As for `eval`.
        """
        from flora_assets.api.benchmark import benchmark
        from flora_assets.evaluation.benchmarks import BENCHMARKS

        with self._working() as progress:
            name = one_of("NAME", name, BENCHMARKS)
            if not Path(path).exists():
                raise UsageError(f"{path} does not exist.")
            settings = self._model_settings(
                server=server,
                model=model,
                preset=preset,
                judge=judge,
                judge_server=judge_server,
                captions={"context_s": 2},
            )
            return benchmark(name, Path(path), Path(folder), self.lake, settings, progress)

    def compare(
        self, *groups: Names, by: str = "policy", dataset: Names | None = None
    ) -> Comparison:
        """Say whether one group of episodes, such as a policy's, succeeds more often than another.

        Returns each group's success rate and failure modes, and for two groups their difference.

        Args:
            groups (GROUP): Values of the column to compare by. By default, all.
            by (COLUMN): A metadata key, a column of `outcomes`, a question, day, week or month.
            dataset (NAME): Compare only within these datasets.
        """
        from flora_assets.catalog.views import connect
        from flora_assets.evaluation.compare import compare

        with self._working():
            score = self._settings().checks.success_score
            return compare(connect(self._open()), by, as_list(*groups), as_list(dataset), score)
