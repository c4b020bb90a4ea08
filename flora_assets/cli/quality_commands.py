"""The arguments of the commands that tell whether labels can be trusted."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from flora_assets.cli.arguments import (
    DEFAULT_LAKE,
    Config,
    Lake,
    Model,
    Preset,
    Report,
    ReportFormat,
    Server,
)

app = typer.Typer()


class Label(StrEnum):
    SEGMENTS = "segments"
    CAPTIONS = "captions"
    OUTCOME = "outcome"
    DENSE = "dense"
    RUBRIC = "rubric"


class Protocol(StrEnum):
    BOTH = "both"
    DENSECAPTIONBENCH = "densecaptionbench"
    WGO = "wgo"


class Benchmark(StrEnum):
    WGO = "wgo-bench"
    ROBOREWARD = "roborewardbench"
    ROBOMETER = "robometer"


Judge = Annotated[
    str | None, typer.Option(metavar="NAME", help="Grades captions. By default, the captioner.")
]
JudgeServer = Annotated[str | None, typer.Option(metavar="URL", help="Where the judge is served.")]


@app.command()
def check(
    output: ReportFormat = Report.TABLE, lake: Lake = DEFAULT_LAKE, config: Config = None
) -> None:
    """Run the quality checks that are due, and list what they hold."""
    from flora_assets.cli.checks import run_check

    raise typer.Exit(run_check(lake, config, as_json=output == "json"))


@app.command()
def accept(
    targets: Annotated[list[str], typer.Argument(help="Datasets, batches or episodes.")],
    check: Annotated[str | None, typer.Option(metavar="NAME", help="Only this check's.")] = None,
    reason: Annotated[str | None, typer.Option(help="Kept with the decision.")] = None,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Release what failed checks hold out of manifests."""
    from flora_assets.cli.checks import run_accept

    run_accept(lake, targets, check, reason)


@app.command()
def baseline(
    dataset: str,
    batches: Annotated[list[str] | None, typer.Argument(help="By default, all so far.")] = None,
    rolling: Annotated[bool, typer.Option("--rolling", help="Unpin it.")] = False,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Pin the labels that a dataset's drift is measured against."""
    from flora_assets.cli.checks import run_baseline

    run_baseline(lake, dataset, batches or [], rolling=rolling)


@app.command()
def probe(
    episodes: Annotated[int, typer.Option(min=1, max=10_000, help="How many to sample.")] = 20,
    dataset: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only these.")] = None,
    only: Annotated[
        str | None, typer.Option(metavar="LABELS", help="Of segments,captions,outcome.")
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=1, max=600, help="How much of an episode to segment.")
    ] = 36,
    seed: Annotated[int, typer.Option(help="Picks the sample.")] = 0,
    server: Server = None,
    model: Model = None,
    preset: Preset = None,
    output: ReportFormat = Report.TABLE,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Find out, without references, whether the models look at the video."""
    from flora_assets.cli.flags import settings_with_flags
    from flora_assets.cli.probe import run_probe
    from flora_assets.evaluation.probe import ProbeConfig

    settings = settings_with_flags(config, server, model, only=only, preset=preset)
    plan = ProbeConfig(episodes, tuple(dataset or ()), seconds, seed)
    raise typer.Exit(run_probe(lake, settings, plan, as_json=output == "json"))


@app.command("eval")
def evaluate(
    label: Annotated[Label, typer.Argument(case_sensitive=False)],
    references: Annotated[
        str, typer.Option(metavar="FILE", help="JSON Lines, CSV, a LeRobot dataset, or `reviews`.")
    ],
    protocol: Annotated[
        Protocol, typer.Option(case_sensitive=False, help="For captions.")
    ] = Protocol.BOTH,
    on_reference_intervals: Annotated[
        bool, typer.Option("--on-reference-intervals", help="Caption those, and score that.")
    ] = False,
    against: Annotated[
        str | None, typer.Option(metavar="ID", help="An evaluation. By default, the last alike.")
    ] = None,
    judge: Judge = None,
    judge_server: JudgeServer = None,
    gpu_price: Annotated[
        float | None, typer.Option(min=0, help="Of a GPU hour, for the cost of a video hour.")
    ] = None,
    gpus: Annotated[int, typer.Option(min=1, help="How many served the model.")] = 1,
    server: Server = None,
    model: Model = None,
    preset: Preset = None,
    output: ReportFormat = Report.TABLE,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Score the lake's labels against references."""
    from flora_assets.cli.evaluate import run_eval
    from flora_assets.cli.flags import settings_with_flags
    from flora_assets.evaluation.evaluate import EvalConfig

    settings = settings_with_flags(
        config, server, model, judge=(judge, judge_server), preset=preset
    )
    exam = EvalConfig(
        label.value, references, protocol.value, on_reference_intervals, against, gpu_price, gpus
    )
    raise typer.Exit(run_eval(lake, settings, exam, as_json=output == "json"))


@app.command()
def benchmark(
    name: Annotated[Benchmark, typer.Argument(case_sensitive=False)],
    path: Annotated[Path, typer.Argument(exists=True, help="Your copy of it, or of one split.")],
    folder: Annotated[Path, typer.Option(help="Where to unpack it.")] = Path("flora-benchmarks"),
    judge: Judge = None,
    judge_server: JudgeServer = None,
    server: Server = None,
    model: Model = None,
    preset: Preset = None,
    output: ReportFormat = Report.TABLE,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Label and score a local copy of a public benchmark."""
    from flora_assets.cli.evaluate import run_benchmark
    from flora_assets.cli.flags import settings_with_flags

    settings = settings_with_flags(
        config, server, model, judge=(judge, judge_server), preset=preset, captions={"context_s": 2}
    )
    raise typer.Exit(run_benchmark(name, path, folder, lake, settings, as_json=output == "json"))
