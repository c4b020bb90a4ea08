"""The arguments of `flora train`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from flora_assets.cli.arguments import DEFAULT_LAKE, Config, Lake, Preset, Report, ReportFormat
from flora_assets.cli.quality_commands import JudgeServer

app = typer.Typer(help="Fine-tune a labeler on reviews or references.", no_args_is_help=True)


class Role(StrEnum):
    SEGMENTER = "segmenter"
    CAPTIONER = "captioner"
    REWARDER = "rewarder"


@app.command()
def data(
    role: Annotated[Role, typer.Option(case_sensitive=False)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    references: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="May be repeated. By default, the lake's reviews."),
    ] = None,
    source: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Read episodes here, not in the lake.")
    ] = None,
    rubric: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="One that the references grade by.")
    ] = None,
    validation: Annotated[float, typer.Option(min=0, max=1, help="The share of episodes.")] = 0.1,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The one to train.")] = None,
    preset: Preset = None,
    output: ReportFormat = Report.TABLE,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Write the questions that labeling would ask, with the right answers."""
    from flora_assets.cli.flags import choose_sources, settings_with_flags
    from flora_assets.cli.train import run_data
    from flora_assets.training.data import TrainingSetConfig

    settings = settings_with_flags(config, None, model, rubric, preset=preset)
    sources = choose_sources(settings, source) if source else ()
    order = TrainingSetConfig(
        role.value, out, references or (), sources, validation, bool(model or preset)
    )
    raise typer.Exit(run_data(lake, settings, order, as_json=output == "json"))


@app.command("grpo", help="Improve a fine-tuned segmenter or captioner by its rewards.")
@app.command("sft", help="Fine-tune on a training set. Run it again to resume.")
def train(
    context: typer.Context,
    data: Annotated[Path, typer.Option(metavar="DIR", help="From `flora train data`.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model's folder.")],
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="To start from. By default, the set's.")
    ] = None,
    epochs: Annotated[float | None, typer.Option(help="Passes over the samples.")] = None,
    steps: Annotated[int | None, typer.Option(help="Updates, in place of --epochs.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="At its peak.")] = None,
    judge: Annotated[str | None, typer.Option(metavar="NAME", help="Grades captions.")] = None,
    judge_server: JudgeServer = None,
    output: ReportFormat = Report.TABLE,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    from flora_assets.cli.flags import settings_with_flags
    from flora_assets.cli.train import run_train
    from flora_assets.training.run import TrainConfig

    course = TrainConfig(str(context.info_name), data, out, model)
    schedule = {"epochs": epochs, "steps": steps, "learning_rate": learning_rate}
    flags = {course.method: {key: value for key, value in schedule.items() if value is not None}}
    settings = settings_with_flags(config, None, None, None, None, (judge, judge_server), **flags)
    raise typer.Exit(run_train(lake, settings, course, as_json=output == "json"))
