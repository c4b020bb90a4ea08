"""`flora eval` and `flora benchmark`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from flora_assets.cli.bars import Bars
from flora_assets.cli.label import run_label
from flora_assets.cli.terminal import count, interval, number, say, show, show_json, show_table
from flora_assets.config.schema import Settings, Source
from flora_assets.evaluation.benchmarks import BENCHMARKS, unpack
from flora_assets.evaluation.evaluate import EvalConfig, Evaluation, evaluate
from flora_assets.inference.budget import Budget
from flora_assets.lake.store import Lake
from flora_assets.notices import model_notices
from flora_assets.pipeline.context import RunContext
from flora_assets.pipeline.plan import LabelOptions


def run_eval(location: str, settings: Settings, config: EvalConfig, *, as_json: bool) -> int:
    result = _evaluate(location, settings, config)
    if as_json:
        show_json(_as_json(result))
    else:
        _print(result)
    for notice in model_notices([*result.about["model"].split(", "), result.about["judge"]]):
        say(notice, "yellow")
    return 3 if result.failed else 0


def run_benchmark(
    name: str, path: Path, folder: Path, location: str, settings: Settings, *, as_json: bool
) -> int:
    episodes, references = unpack(name, path, folder / name)
    labels = BENCHMARKS[name].labels
    settings = settings.model_copy(update={"labels": labels})
    with redirect_stdout(sys.stderr):
        source = Source(path=str(episodes.absolute()), name=name)
        if (status := run_label(location, [source], settings, LabelOptions())) == 1:
            return status
    exams = {str(label): EvalConfig(label, str(references), "wgo") for label in labels}
    if "captions" in labels:
        exams["captions_on_reference_intervals"] = EvalConfig(
            "captions", str(references), "wgo", True
        )
    results = {title: _evaluate(location, settings, config) for title, config in exams.items()}
    if as_json:
        show_json({title: _as_json(result) for title, result in results.items()})
    else:
        for title, result in results.items():
            show(f"\n{name}: {title.replace('_', ' ')}", "bold")
            _print(result)
    return 3 if any(result.failed or result.unlabeled for result in results.values()) else status


def _evaluate(location: str, settings: Settings, config: EvalConfig) -> Evaluation:
    lake = Lake.open(location, to_write=True)
    with Bars() as bars:
        return evaluate(lake, settings, config, RunContext(bars, Budget(settings.spending)))


def _as_json(result: Evaluation) -> dict[str, Any]:
    return {
        **{figure.metric: figure.value for figure in result.figures},
        **result.extras,
        "intervals": {figure.metric: [figure.low, figure.high] for figure in result.figures},
        "chance": {figure.metric: figure.chance for figure in result.figures},
        "subset_means": {figure.metric: figure.subset_mean for figure in result.figures},
        **result.about,
        "unlabeled": result.unlabeled,
        "failed": result.failed,
        "comparison": result.comparison,
    }


def _print(result: Evaluation) -> None:
    about = result.about
    show_table(
        ["metric", "pooled", "95% interval", "chance", "mean of subsets"],
        [
            [
                f.metric,
                number(f.value),
                interval(f.low, f.high),
                *map(number, (f.chance, f.subset_mean)),
            ]
            for f in result.figures
        ],
    )
    judged = f", judged by {about['judge']}" if about["judge"] else ""
    show(
        f"\nEvaluation {about['evaluation_id']}: {count(about['episodes'], 'episode')} labeled by "
        f"{about['model']}{judged}."
    )
    show(
        f"Coverage of the lake's datasets, robots and tasks: {result.extras['coverage']:.2f} of 3."
    )
    if "cost_per_video_hour" in result.extras:
        show(f"A video hour cost {result.extras['cost_per_video_hour']:.4g} in GPU time.")
    if other := result.comparison:
        show(
            f"\nAgainst evaluation {other['evaluation_id']} ({other['model']}, prompt "
            f"{other['prompt_version']}), on the {count(other['episodes'], 'episode')} in both:"
        )
        show_table(
            ["metric", "difference", "95% interval"],
            [[name, f"{d[0]:+.3f}", interval(*d[1:])] for name, d in other["differences"].items()],
        )
    if result.unlabeled:
        left_out = count(len(result.unlabeled), "episode")
        show(f"Left out {left_out} without this label, such as {result.unlabeled[0]}.", "yellow")
    for episode_id, reason in list(result.failed.items())[:1]:
        failed = count(len(result.failed), "episode")
        show(f"Labels failed in {failed}, such as {episode_id}: {reason}", "red")
