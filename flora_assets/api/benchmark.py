"""Labeling and scoring a local copy of a public benchmark."""

from dataclasses import dataclass
from pathlib import Path

from flora_assets.api.label import LabelResult, label
from flora_assets.catalog.opening import open_lake
from flora_assets.config.schema import Settings, Source
from flora_assets.core.progress import Progress
from flora_assets.evaluation.benchmarks import BENCHMARKS, unpack
from flora_assets.evaluation.evaluate import EvalConfig, Evaluation, evaluate
from flora_assets.inference.context import RunContext
from flora_assets.pipeline.plan import LabelOptions


@dataclass(frozen=True)
class BenchmarkResult:
    """How a benchmark was labeled, and its scores."""

    labeling: LabelResult
    evaluations: dict[str, Evaluation]
    """By label, plus `captions_on_reference_intervals` if the benchmark has captions."""

    @property
    def ok(self) -> bool:
        """Whether every episode was labeled and scored. If not, the command exits with 3."""
        scores = self.evaluations.values()
        return self.labeling.ok and not any(each.failed or each.unlabeled for each in scores)


def benchmark(
    name: str, path: Path, folder: Path, location: str, settings: Settings, progress: Progress
) -> BenchmarkResult:
    """Unpack the benchmark into `folder`, label it, and score each of its labels."""
    episodes, references = unpack(name, path, folder / name)
    labels = BENCHMARKS[name].labels
    settings = settings.model_copy(update={"labels": labels})
    source = Source(path=str(episodes.absolute()), name=name)
    labeling = label(location, [source], settings, LabelOptions(), progress)
    configs = {each: EvalConfig(each, str(references), "wgo") for each in labels}
    if "captions" in labels:
        on_references = EvalConfig("captions", str(references), "wgo", on_reference_intervals=True)
        configs["captions_on_reference_intervals"] = on_references
    lake = open_lake(location, to_write=True)
    evaluations = {
        title: evaluate(lake, settings, config, RunContext.of(settings, progress))
        for title, config in configs.items()
    }
    return BenchmarkResult(labeling, evaluations)
