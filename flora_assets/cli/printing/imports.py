"""Printing what an import brought in."""

from dataclasses import asdict

from flora_assets.api.imports import ImportResult
from flora_assets.cli.output import show, show_json
from flora_assets.core.text import count

_MAX_UNKNOWN = 50


def print_import(verb: str, result: ImportResult, *, as_json: bool) -> None:
    """Print the counts, and the ids that were left out."""
    if as_json:
        show_json(asdict(result))
        return
    values = ", ".join(f"{name} ({number:,})" for name, number in result.imported.items())
    show(f"{verb} for {count(result.episodes, 'episode')}: {values or 'nothing'}.")
    if unknown := result.unknown:
        more = ", and more that --format json lists" if unknown[_MAX_UNKNOWN:] else ""
        listed = ", ".join(unknown[:_MAX_UNKNOWN])
        show(f"Left out {count(len(unknown), 'unknown id')}: {listed}{more}", "yellow")
    for note in result.notes:
        show(note)
