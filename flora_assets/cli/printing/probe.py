"""Printing the probe's reports."""

from dataclasses import asdict

from flora_assets.cli.output import show, show_json, show_notices, show_table
from flora_assets.core.notices import model_notices
from flora_assets.core.text import interval, number
from flora_assets.evaluation.controls import AGREEMENT_TESTS
from flora_assets.evaluation.probe import ProbeReport

_VERDICTS = {
    "sees": ("looks at the video", "green"),
    "unclear": ("seems to look at the video, but it takes more --episodes to be sure", "yellow"),
    "blind": ("is blind: it does not tell a frozen clip from the real one", "red"),
    "no_answers": ("gave no usable answer: see `flora sql 'FROM model_calls'`", "red"),
}


def print_probe(reports: list[ProbeReport], *, as_json: bool) -> None:
    """Print each control's result, and a verdict for each role."""
    if as_json:
        is_blind = not all(report.ok for report in reports)
        show_json({"blind": is_blind, "models": [_as_json(report) for report in reports]})
    else:
        _print(reports)
    show_notices(model_notices(report.spec.model.name for report in reports))


def _as_json(report: ProbeReport) -> dict[str, object]:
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


def _print(reports: list[ProbeReport]) -> None:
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
