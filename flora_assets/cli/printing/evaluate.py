"""Printing evaluations and benchmarks."""

import sys
from contextlib import redirect_stdout
from typing import Any

from flora_assets.api.benchmark import BenchmarkResult
from flora_assets.cli.output import show, show_json, show_notices, show_table
from flora_assets.cli.printing.label import print_label_result
from flora_assets.core.text import count, interval, number
from flora_assets.evaluation.evaluate import Evaluation


def print_evaluation(result: Evaluation, *, as_json: bool) -> None:
    """Print each metric with its interval, and any comparison with an earlier evaluation."""
    if as_json:
        show_json(_as_json(result))
    else:
        _print(result)
    show_notices(result.notices)


def print_benchmark(name: str, result: BenchmarkResult, lake: str, *, as_json: bool) -> None:
    """Print the labeling summary to stderr, and each evaluation to stdout."""
    with redirect_stdout(sys.stderr):
        print_label_result(result.labeling, lake)
    if as_json:
        show_json({title: _as_json(each) for title, each in result.evaluations.items()})
        return
    for title, evaluation in result.evaluations.items():
        show(f"\n{name}: {title.replace('_', ' ')}", "bold")
        _print(evaluation)


def _as_json(result: Evaluation) -> dict[str, Any]:
    return {
        **result.metrics,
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
