"""The arguments that commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class RowFormat(StrEnum):
    """How `flora sql` prints rows."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class ReportFormat(StrEnum):
    """How the other commands print their results."""

    TABLE = "table"
    JSON = "json"


LakeOption = Annotated[
    str, typer.Option(metavar="PATH_OR_URL", envvar="FLORA_LAKE", help="Where the tables are.")
]
ConfigOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="FLORA_CONFIG", help="Settings.  [default: ./flora.toml]"),
]
ServerOption = Annotated[
    list[str] | None,
    typer.Option(metavar="URL", help="An OpenAI-style base URL ending in /v1. May be repeated."),
]
ModelOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The model for all three roles.")
]
FormatOption = Annotated[ReportFormat, typer.Option("--format", case_sensitive=False)]
DEFAULT_LAKE = "./flora-lake"
PresetOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="qwen, nvidia-flora, laptop or tiny.")
]
TrialOption = Annotated[str | None, typer.Option(metavar="NAME", help="Use this trial's labels.")]
SourcesArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="SOURCE...", help="Datasets. By default, those in flora.toml."),
]
TaskOption = Annotated[str | None, typer.Option(help="The instruction, where there is none.")]
NameOption = Annotated[str | None, typer.Option(help="The dataset's name in the lake.")]
FpsOption = Annotated[float | None, typer.Option(help="The frame rate of RLDS or HDF5 files.")]
LimitOption = Annotated[
    int | None, typer.Option(metavar="N", help="A pilot: only N episodes of each dataset.")
]
EpisodesOption = Annotated[
    str | None, typer.Option(metavar="KEY,...", help="A pilot: only these episodes.")
]
