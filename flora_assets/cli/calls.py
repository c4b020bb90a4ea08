"""How a method of `Flora` becomes a command, and what commands exit with."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass
from enum import StrEnum
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from flora_assets.api.flora import Flora
from flora_assets.cli.output import show_json
from flora_assets.cli.parameters import summary, typer_parameters
from flora_assets.cli.printing.labeling import print_label_result
from flora_assets.errors import SpendingCapError

DEFAULT_LAKE = "./flora-lake"
LakeOption = Annotated[
    str, typer.Option(metavar="PATH_OR_URL", envvar="FLORA_LAKE", help="Where the tables are.")
]
ConfigOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="FLORA_CONFIG", help="Settings.  [default: ./flora.toml]"),
]
ReportFormat = StrEnum("ReportFormat", ["TABLE", "JSON"])
RowFormat = StrEnum("RowFormat", ["TABLE", "CSV", "JSON"])


@dataclass(frozen=True)
class Call:
    """A method, with the arguments that the command line gave."""

    method: Callable[..., Any]
    arguments: dict[str, Any]
    lake: str
    config: Path | None
    output: str
    """The value of `--format`."""

    @property
    def as_json(self) -> bool:
        """Whether to print the result as JSON."""
        return self.output == "json"

    def run(self, **overrides: Any) -> Any:
        """Call the method, showing its progress. At a spending cap, print its work and exit."""
        keywords = self.arguments | overrides
        _, *parameters = inspect.signature(self.method).parameters.values()
        positional = [keywords.pop(p.name) for p in parameters if p.kind is not p.KEYWORD_ONLY]
        flora = Flora(self.lake, self.config, progress=True)
        try:
            return self.method(flora, *positional, **keywords)
        except SpendingCapError as cap:
            if cap.result is None:
                raise
            trial = keywords.get("trial")
            print_label_result(
                cap.result, self.lake, as_json=self.as_json, stopped=str(cap), trial=trial
            )
            raise typer.Exit(1) from None

    def report(self, print_result: Callable[..., None], **details: Any) -> Any:
        """Call the method and return its result, once printed as JSON or by `print_result`."""
        result = self.run()
        if self.as_json:
            show_json(result if isinstance(result, list) else asdict(result))
        else:
            print_result(result, **details)
        return result


def command(
    group: typer.Typer, method: Callable[..., Any], formats: type[StrEnum] | None = ReportFormat
) -> Callable[[Callable[[Call], None]], None]:
    """Add a command with the method's options. The decorated function names it, and prints."""
    parameters = typer_parameters(method)
    if formats:
        output: Any = Annotated[formats, typer.Option("--format", case_sensitive=False)]
        parameters.append(_option("output", output, formats("table")))
    parameters += [_option("lake", LakeOption, DEFAULT_LAKE), _option("config", ConfigOption, None)]

    def add(report: Callable[[Call], None]) -> None:
        def run(lake: str, config: Path | None, output: str = "table", **arguments: Any) -> None:
            report(Call(method, arguments, lake, config, output))

        # Typer reads both of these.
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        group.command(report.__name__, help=summary(method))(run)

    return add


def finish(*, ok: bool) -> NoReturn:
    """Exit with 0, or with 3 if the command finished but some of its work failed."""
    raise typer.Exit(0 if ok else 3)


def _option(name: str, annotation: object, default: object) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
