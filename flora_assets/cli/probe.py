"""`flora probe`."""

from dataclasses import asdict

from flora_assets.cli.bars import Bars
from flora_assets.cli.terminal import interval, number, say, show, show_json, show_table
from flora_assets.config.schema import Settings
from flora_assets.evaluation.probe import ProbeConfig, ProbeReport, probe
from flora_assets.inference.budget import Budget
from flora_assets.lake.store import Lake
from flora_assets.notices import model_notices
from flora_assets.pipeline.context import RunContext

_VERDICTS = {
    "sees": ("looks at the video", "green"),
    "unclear": ("seems to look at the video, but it takes more --episodes to be sure", "yellow"),
    "blind": ("is blind: it does not tell a frozen clip from the real one", "red"),
    "no_answers": ("gave no usable answer: see `flora sql 'FROM model_calls'`", "red"),
}


def run_probe(location: str, settings: Settings, plan: ProbeConfig, *, as_json: bool) -> int:
    lake = Lake.open(location, to_write=True)
    with Bars() as bars:
        reports = probe(lake, settings, plan, RunContext(bars, Budget(settings.spending)))
    fails = any(report.verdict in ("blind", "no_answers") for report in reports)
    if as_json:
        show_json({"blind": fails, "models": [_as_json(report) for report in reports]})
    else:
        _print(reports)
    for notice in model_notices(report.spec.model.name for report in reports):
        say(notice, "yellow")
    return 3 if fails else 0


def _as_json(report: ProbeReport) -> dict[str, object]:
    tests = {
        figure.metric: {key: asdict(figure)[key] for key in ("value", "low", "high", "chance")}
        | {"episodes": report.episodes[figure.metric]}
        for figure in report.figures
    }
    spec = report.spec
    return {"role": spec.role, "model": spec.model.name, "verdict": report.verdict, "tests": tests}


def _print(reports: list[ProbeReport]) -> None:
    rows = []
    for report in reports:
        for each in report.figures:
            agrees = each.metric == "shifted" or each.chance is None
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
    show_table(["role", "control", "how well it", "", "95% interval", "chance", "episodes"], rows)
    show("")
    for report in reports:
        verdict, style = _VERDICTS[report.verdict]
        show(f"The {report.spec.role}, {report.spec.model.name}, {verdict}.", style)
