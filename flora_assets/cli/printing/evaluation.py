"""Printing evaluations, benchmarks, probes and comparisons of groups."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from flora_assets.cli.output import show, show_json, show_notices, show_table
from flora_assets.cli.printing.labeling import print_label_result
from flora_assets.core.notices import model_notices
from flora_assets.core.text import count, interval, number

if TYPE_CHECKING:
    from flora_assets.api.benchmark import BenchmarkResult
    from flora_assets.evaluation.compare import Comparison
    from flora_assets.evaluation.evaluate import Evaluation
    from flora_assets.evaluation.probe import ProbeReport
    from flora_assets.lake.table import Row

_VERDICTS = {
    "sees": ("looks at the video", "green"),
    "unclear": ("seems to look at the video, but it takes more --episodes to be sure", "yellow"),
    "blind": ("is blind: it does not tell a frozen clip from the real one", "red"),
    "no_answers": ("gave no usable answer: see `flora sql 'FROM model_calls'`", "red"),
}
_MAX_MODES = 4


def print_evaluation(result: Evaluation, *, as_json: bool) -> None:
    """Print each metric with its interval, and any comparison with an earlier evaluation."""
    if as_json:
        show_json(_evaluation_json(result))
    else:
        _print_metrics(result)
    show_notices(result.notices)


def print_benchmark(name: str, result: BenchmarkResult, lake: str, *, as_json: bool) -> None:
    """Print the labeling summary to stderr, and each evaluation to stdout."""
    with redirect_stdout(sys.stderr):
        print_label_result(result.labeling, lake)
    if as_json:
        show_json({title: _evaluation_json(each) for title, each in result.evaluations.items()})
        return
    for title, evaluation in result.evaluations.items():
        show(f"\n{name}: {title.replace('_', ' ')}", "bold")
        _print_metrics(evaluation)


def _evaluation_json(result: Evaluation) -> dict[str, Any]:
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


def _print_metrics(result: Evaluation) -> None:
    about = result.about
    rows = [
        [
            f.metric,
            number(f.value),
            interval(f.low, f.high),
            number(f.chance),
            number(f.subset_mean),
        ]
        for f in result.figures
    ]
    show_table(["metric", "pooled", "95% interval", "chance", "mean of subsets"], rows)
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


def print_probe(reports: list[ProbeReport], *, as_json: bool) -> None:
    """Print each control's result, and a verdict for each role."""
    if as_json:
        is_blind = not all(report.ok for report in reports)
        show_json({"blind": is_blind, "models": [_probe_json(report) for report in reports]})
    else:
        _print_controls(reports)
    show_notices(model_notices(report.spec.model.name for report in reports))


def _probe_json(report: ProbeReport) -> dict[str, object]:
    tests = {
        figure.metric: {key: asdict(figure)[key] for key in ("value", "low", "high", "chance")}
        | {"episodes": report.episodes[figure.metric]}
        for figure in report.figures
    }
    spec = report.spec
    return {
        "role": spec.role,
        "model": spec.model.name,
        "verdict": report.verdict,
        "tests": tests,
        "successes_without_grip": report.successes_without_grip,
    }


def _print_controls(reports: list[ProbeReport]) -> None:
    from flora_assets.evaluation.controls import AGREEMENT_TESTS

    rows = []
    for report in reports:
        for each in report.figures:
            agrees = each.metric in AGREEMENT_TESTS or each.chance is None
            rows.append(
                [
                    report.spec.role,
                    each.metric,
                    "agrees" if agrees else "tells apart",
                    number(each.value),
                    interval(each.low, each.high),
                    number(each.chance),
                    report.episodes[each.metric],
                ]
            )
    show_table(
        ["role", "test", "measures how well it", "value", "95% interval", "chance", "episodes"],
        rows,
    )
    show("")
    for report in reports:
        verdict, style = _VERDICTS[report.verdict]
        show(f"The {report.spec.role}, {report.spec.model.name}, {verdict}.", style)
        if episodes := ", ".join(report.successes_without_grip):
            show(f"It calls these a success, though no gripper closed: {episodes}", "red")


def _comparison_columns(groups: list[Row]) -> dict[str, Callable[[Row], object]]:
    columns: dict[str, Callable[[Row], object]] = {
        "episodes": itemgetter("episodes"),
        "success": lambda g: f"{g['rate']:.0%}" if g["episodes"] else "",
        "95% interval": lambda g: f"{g['low']:.0%} to {g['high']:.0%}" if g["episodes"] else "",
        "judged by people": itemgetter("judged"),
        "label failed": itemgetter("failed"),
        "no label": itemgetter("missing"),
    }
    if any(group["failed"] or group["missing"] for group in groups):
        columns["possible range"] = lambda g: f"{g['lowest']:.0%} to {g['highest']:.0%}"
    if any(group["takeovers"] is not None for group in groups):
        columns["takeovers"] = lambda g: (
            ""
            if g["takeovers"] is None
            else f"{g['takeovers']} in {count(g['taken_over'], 'episode')}"
        )
    columns["how it fails (episodes)"] = lambda g: ", ".join(
        f"{each['mode']} {each['episodes']}" for each in g["failure_modes"][:_MAX_MODES]
    )
    return columns


def print_comparison(comparison: Comparison) -> None:
    """Print each group's success rate and failure modes, and what can be concluded."""
    show_table(
        [comparison.by, *(columns := _comparison_columns(comparison.groups))],
        [[g["name"], *(cell(g) for cell in columns.values())] for g in comparison.groups],
    )
    show(f"\n{comparison.conclusion}", "bold")
    for note in comparison.notes:
        show(note)
