"""`flora import`: the commands that bring in what is already known."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from flora_assets.cli.arguments import (
    DEFAULT_LAKE,
    ConfigOption,
    FormatOption,
    LakeOption,
    ReportFormat,
)
from flora_assets.cli.calls import client, finish
from flora_assets.core.text import count

if TYPE_CHECKING:
    from flora_assets.api.imports import ImportResult

app = typer.Typer(help="Bring in labels or metadata that you have.", no_args_is_help=True)

_MAX_UNKNOWN = 50
DatasetOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The dataset of ids that are only keys.")
]


@app.command()
def labels(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE_OR_DATASET", help="References, or a LeRobot dataset with subtasks."
        ),
    ],
    dataset: DatasetOption = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take them out again.")] = False,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Import actions, captions, outcomes, quality or rubric scores. No model is called."""
    result = client(lake, config).import_labels(source, dataset=dataset, remove=remove)
    _report("Removed" if remove else "Imported", result, as_json=output == "json")


@app.command()
def metadata(
    file: Annotated[str, typer.Argument(help="CSV, JSON Lines or parquet, a row an episode.")],
    dataset: DatasetOption = None,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Add columns, such as the policy, to episodes' metadata. The source is not touched."""
    result = client(lake, config).import_metadata(file, dataset=dataset)
    _report("Imported", result, as_json=output == "json")


def _report(verb: str, result: "ImportResult", *, as_json: bool) -> None:
    from flora_assets.cli.output import show, show_json

    if as_json:
        show_json(asdict(result))
    else:
        values = ", ".join(f"{name} ({number:,})" for name, number in result.imported.items())
        show(f"{verb} for {count(result.episodes, 'episode')}: {values or 'nothing'}.")
        if unknown := result.unknown:
            more = ", and more that --format json lists" if unknown[_MAX_UNKNOWN:] else ""
            listed = ", ".join(unknown[:_MAX_UNKNOWN])
            show(f"Left out {count(len(unknown), 'unknown id')}: {listed}{more}", "yellow")
        for note in result.notes:
            show(note)
    finish(ok=result.ok)
