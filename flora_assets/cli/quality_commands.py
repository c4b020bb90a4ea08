"""The arguments of the commands that tell whether labels can be trusted."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from flora_assets.cli.arguments import (
    DEFAULT_LAKE,
    ConfigOption,
    FormatOption,
    LakeOption,
    ModelOption,
    PresetOption,
    ReportFormat,
    ServerOption,
    TrialOption,
)
from flora_assets.cli.calls import client, finish, stop_at_spending_cap
from flora_assets.core.text import count

app = typer.Typer()


class EvaluatedLabel(StrEnum):
    """The labels that `flora eval` can score."""

    SEGMENTS = "segments"
    CAPTIONS = "captions"
    OUTCOME = "outcome"
    DENSE = "dense"
    RUBRIC = "rubric"
    ANSWERS = "answers"


class CaptionProtocol(StrEnum):
    """The published ways to score captions."""

    BOTH = "both"
    DENSECAPTIONBENCH = "densecaptionbench"
    WGO = "wgo"


class BenchmarkName(StrEnum):
    """The public benchmarks that Flora can unpack."""

    WGO = "wgo-bench"
    ROBOREWARD = "roborewardbench"
    ROBOMETER = "robometer"


JudgeOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Grades captions. By default, the captioner.")
]
JudgeServerOption = Annotated[
    str | None, typer.Option(metavar="URL", help="Where the judge is served.")
]


@app.command()
def check(
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Run the quality checks that are due, and list what they hold."""
    from flora_assets.cli.printing.checks import print_check_report

    report = client(lake, config).check()
    print_check_report(report, as_json=output == "json")
    finish(ok=report.ok)


@app.command()
def accept(
    targets: Annotated[list[str], typer.Argument(help="Datasets, batches or episodes.")],
    check: Annotated[str | None, typer.Option(metavar="NAME", help="Only this check's.")] = None,
    reason: Annotated[str | None, typer.Option(help="Kept with the decision.")] = None,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Release what failed checks hold out of manifests."""
    from flora_assets.cli.output import show

    result = client(lake, config).accept(targets, check=check, reason=reason)
    accepted, released = count(result.accepted, "failure"), count(result.released, "episode")
    show(f"Accepted {accepted}: {released} released, {result.held:,} still held.")


@app.command()
def baseline(
    dataset: str,
    batches: Annotated[list[str] | None, typer.Argument(help="By default, all so far.")] = None,
    rolling: Annotated[bool, typer.Option("--rolling", help="Unpin it.")] = False,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Pin the labels that a dataset's drift is measured against."""
    from flora_assets.cli.output import show

    client(lake, config).baseline(dataset, batches or [], rolling=rolling)
    kind = "rolling" if rolling else f"pinned to {', '.join(batches or ['its batches so far'])}"
    show(f"The baseline of {dataset} is {kind}. `flora check` applies it.")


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
    server: ServerOption = None,
    model: ModelOption = None,
    preset: PresetOption = None,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Find out, without references, whether the models look at the video."""
    from flora_assets.cli.printing.probe import print_probe

    reports = client(lake, config).probe(
        episodes=episodes,
        dataset=dataset,
        only=only,
        seconds=seconds,
        seed=seed,
        server=server,
        model=model,
        preset=preset,
    )
    print_probe(reports, as_json=output == "json")
    finish(ok=all(report.ok for report in reports))


@app.command()
def diff(
    trial: Annotated[str, typer.Argument(help="The name given to `flora label --trial`.")],
    against: Annotated[
        str | None, typer.Option(metavar="TRIAL", help="Compare with another trial.")
    ] = None,
    top: Annotated[int, typer.Option(help="How many of the differences to list.")] = 10,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Compare a trial's labels with the current ones. It needs no references."""
    from flora_assets.cli.printing.versions import print_diff

    result = client(lake, config).diff(trial, against=against, top=top)
    print_diff(result, as_json=output == "json")


@app.command("eval")
def evaluate(
    label: Annotated[EvaluatedLabel, typer.Argument(case_sensitive=False)],
    references: Annotated[
        str, typer.Option(metavar="FILE", help="JSON Lines, CSV, a LeRobot dataset, or `reviews`.")
    ],
    protocol: Annotated[
        CaptionProtocol, typer.Option(case_sensitive=False, help="For captions.")
    ] = CaptionProtocol.BOTH,
    on_reference_intervals: Annotated[
        bool, typer.Option("--on-reference-intervals", help="Caption those, and score that.")
    ] = False,
    against: Annotated[
        str | None, typer.Option(metavar="ID", help="An evaluation. By default, the last alike.")
    ] = None,
    trial: TrialOption = None,
    judge: JudgeOption = None,
    judge_server: JudgeServerOption = None,
    gpu_price: Annotated[
        float | None, typer.Option(min=0, help="Of a GPU hour, for the cost of a video hour.")
    ] = None,
    gpus: Annotated[int, typer.Option(min=1, help="How many served the model.")] = 1,
    server: ServerOption = None,
    model: ModelOption = None,
    preset: PresetOption = None,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Score the lake's labels against references."""
    from flora_assets.cli.printing.evaluate import print_evaluation

    result = client(lake, config).eval(
        label,
        references=references,
        protocol=protocol,
        on_reference_intervals=on_reference_intervals,
        against=against,
        trial=trial,
        judge=judge,
        judge_server=judge_server,
        gpu_price=gpu_price,
        gpus=gpus,
        server=server,
        model=model,
        preset=preset,
    )
    print_evaluation(result, as_json=output == "json")
    finish(ok=not result.failed)


@app.command()
def benchmark(
    name: Annotated[BenchmarkName, typer.Argument(case_sensitive=False)],
    path: Annotated[Path, typer.Argument(exists=True, help="Your copy of it, or of one split.")],
    folder: Annotated[Path, typer.Option(help="Where to unpack it.")] = Path("flora-benchmarks"),
    judge: JudgeOption = None,
    judge_server: JudgeServerOption = None,
    server: ServerOption = None,
    model: ModelOption = None,
    preset: PresetOption = None,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Label and score a local copy of a public benchmark."""
    from flora_assets.cli.printing.evaluate import print_benchmark

    with stop_at_spending_cap(lake, as_json=output == "json"):
        result = client(lake, config).benchmark(
            name,
            path,
            folder=folder,
            judge=judge,
            judge_server=judge_server,
            server=server,
            model=model,
            preset=preset,
        )
    print_benchmark(name, result, lake, as_json=output == "json")
    finish(ok=result.ok)


@app.command()
def compare(
    groups: Annotated[
        list[str] | None, typer.Argument(metavar="[A B]", help="By default, all groups.")
    ] = None,
    by: Annotated[
        str, typer.Option(metavar="COLUMN", help="A metadata key, a column, day, week or month.")
    ] = "policy",
    dataset: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only these datasets.")
    ] = None,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Say whether one group of episodes, such as a policy's, succeeds more often than another."""
    from flora_assets.cli.printing.compare import print_comparison

    comparison = client(lake, config).compare(groups or [], by=by, dataset=dataset)
    print_comparison(comparison, as_json=output == "json")
