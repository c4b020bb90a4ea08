"""A command's arguments, flags and help, from the signature and docstring of its method."""

import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any

import typer

from flora_assets.api.flora import Flora

# By the text of the annotation: evaluating annotations would import all that they name.
_TYPES: dict[str, Any] = {
    "bool": bool,
    "int": int,
    "float": float,
    "str": str,
    "str | Path": str,
    "Keys": str,
    "Names": list[str],
    "Paths": list[str],
    "Mapping[str, object]": list[str],
}
_ONLY_IN_PYTHON = ("self", "questions", "lazy")
_ENTRY = re.compile(r"^    (\w[\w, ]*?)(?: \((\S+)\))?: (.*(?:\n        .*)*)", re.MULTILINE)


def summary(method: Callable[..., object]) -> str:
    """Return the first line of a method's docstring. The rest is about calling it from Python."""
    return (method.__doc__ or "").partition("\n")[0]


def typer_parameters(method: Callable[..., object]) -> list[Parameter]:
    """Return a Typer argument for each positional parameter, and an option for each keyword."""
    parameters = inspect.signature(method).parameters.values()
    return [_for_typer(method, each) for each in parameters if each.name not in _ONLY_IN_PYTHON]


def _for_typer(method: Callable[..., object], parameter: Parameter) -> Parameter:
    name, default = parameter.name, parameter.default
    kind = _TYPES[parameter.annotation.removesuffix(" | None")]
    metavar, text = _describe(method, name)
    flag = f"--{name.replace('_', '-')}"
    if parameter.kind is Parameter.VAR_POSITIONAL:
        info, default = typer.Argument(metavar=metavar, help=text), None
    elif parameter.kind is not Parameter.KEYWORD_ONLY:
        info = typer.Argument(metavar=metavar or name.upper(), help=text)
    elif kind is bool:
        info = typer.Option(f"{flag}/--no-{flag[2:]}" if default else flag, help=text)
    else:
        metavar = metavar or {int: "N", float: "NUMBER"}.get(kind, name.upper())
        repeats = " May be repeated." if kind == list[str] else ""
        info = typer.Option(flag, metavar=metavar, help=text + repeats)
    annotation: Any = Annotated[kind, info]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _describe(method: Callable[..., object], name: str) -> tuple[str, str]:
    """Return a parameter's placeholder and description. Either may be empty."""
    for names, metavar, text in _ENTRY.findall(inspect.getdoc(method) or ""):
        if name in names.split(", "):
            if other := re.fullmatch(r"As for `(\w+)`\.", text):
                return _describe(getattr(Flora, other[1]), name)
            return metavar, " ".join(text.split())
    return "", ""
