"""The arguments of `flora train`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from flora_assets.cli.arguments import (
    DEFAULT_LAKE,
    ConfigOption,
    FormatOption,
    LakeOption,
    PresetOption,
    ReportFormat,
)
from flora_assets.cli.calls import client, finish
from flora_assets.cli.quality_commands import JudgeServerOption

app = typer.Typer(help="Fine-tune a labeler on reviews or references.", no_args_is_help=True)


class Role(StrEnum):
    """The three models that can be trained."""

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
    preset: PresetOption = None,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Write the questions that labeling would ask, with the right answers."""
    from flora_assets.cli.printing.train import print_dataset_card

    card = client(lake, config).train_data(
        role=role,
        out=out,
        references=references,
        source=source,
        rubric=rubric,
        validation=validation,
        model=model,
        preset=preset,
    )
    print_dataset_card(card, out, as_json=output == "json")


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
    judge_server: JudgeServerOption = None,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Run `sft` or `grpo`, whichever name the command was called by."""
    from flora_assets.cli.printing.train import print_model_card

    flora = client(lake, config)
    method = flora.train_sft if context.info_name == "sft" else flora.train_grpo
    if card := method(
        data=data,
        out=out,
        model=model,
        epochs=epochs,
        steps=steps,
        learning_rate=learning_rate,
        judge=judge,
        judge_server=judge_server,
    ):
        print_model_card(card, out, as_json=output == "json")
        finish(ok=bool(card.model_id))
