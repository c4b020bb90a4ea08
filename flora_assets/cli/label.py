"""`flora label`."""

import time
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from flora_assets.cli.bars import Bars
from flora_assets.cli.status import print_failures, print_labels
from flora_assets.cli.terminal import count, say, show, show_json
from flora_assets.config.files import validate
from flora_assets.config.load import load_settings
from flora_assets.config.schema import LABELS, ROLES, Settings, Source
from flora_assets.errors import FloraError, ServerError, UsageError
from flora_assets.lake.store import Lake
from flora_assets.pipeline.backlog import backlog
from flora_assets.pipeline.datasets import remember
from flora_assets.pipeline.order import Order, place_orders
from flora_assets.pipeline.overview import overview
from flora_assets.storage import to_uri


def settings_with_flags(
    config: Path | None,
    servers: list[str] | None,
    model: str | None,
    rubrics: list[str] | None = None,
    only: str | None = None,
    **flags: Any,
) -> Settings:
    labels = None if only is None else only.lower().replace(",", " ").split()
    if labels is not None and (not labels or set(labels) - set(LABELS)):
        raise UsageError(f"--only takes some of {','.join(LABELS)}, not {only!r}.")
    models = _given({"url": servers, "name": model, "backend": "server" if servers else None})
    flags |= {"models": models, "rubrics": rubrics, "labels": labels}
    settings = load_settings(config, _given(flags))
    for role in ROLES:
        if settings.model(role).backend == "server" and not settings.model(role).url:
            raise UsageError(f"models.{role}.url: the server back end needs a URL, or --server.")
    if labels == ["rubric"] and not settings.rubrics:
        raise UsageError("--only rubric needs a rubric: pass --rubric FILE.")
    return settings


def choose_sources(settings: Settings, paths: list[str] | None, **flags: Any) -> list[Source]:
    """A path that flora.toml also lists takes its settings from there."""
    configured = {source.path: source for source in settings.sources}
    sources = [configured.get(uri) or Source(path=uri) for uri in map(to_uri, paths or ())]
    if not (sources := sources or list(settings.sources)):
        raise UsageError("Name a SOURCE, or list [[sources]] in flora.toml.")
    return [
        validate(source.model_dump(exclude_unset=True) | _given(flags), Source, "the command line")
        for source in sources
    ]


def run_label(
    location: str,
    sources: Sequence[Source],
    settings: Settings,
    *,
    retry_failed: bool = False,
    as_json: bool = False,
) -> int:
    started, lake = time.monotonic(), Lake(location)
    orders, errors = place_orders(lake, sources, settings, retry_failed=retry_failed)
    if not orders:
        raise FloraError("\n".join(map(str, errors)))
    lake = Lake.create(location)
    with Bars() as bars:
        for order in orders:
            _fulfil(lake, order, settings, bars, retry_failed)

    summary = overview(lake, {order.dataset.name: order.steps for order in orders})
    notes = [f"{order.dataset.name}: {note}" for order in orders for note in _notes(order)]
    seconds = time.monotonic() - started
    if as_json:
        missing = {o.dataset.name: o.intake.missing for o in orders if o.intake.missing}
        extra = {"calls": bars.calls, "missing": missing, "source_errors": errors}
        show_json(summary | extra | {"notes": notes})
    else:
        print_labels(summary)
        for note in notes:
            show(note)
        if "rubric" in settings.labels and not settings.rubrics:
            show("No rubric was given: pass --rubric FILE for rubric rewards.")
        print_failures(summary)
        show(f"{count(bars.calls, 'model call')} in {seconds:.0f} s. The lake is {lake.uri}")
    for notice in summary["notices"]:
        say(notice, "yellow")
    for error in errors:
        say(f"Skipped: {error}", "red")
    return 3 if errors or summary["failures"] else 0


def _fulfil(lake: Lake, order: Order, settings: Settings, bars: Bars, retry_failed: bool) -> None:
    dataset = order.dataset
    remember(lake, dataset)
    order.intake.admit(settings.batches)
    pending = backlog(lake, dataset, order.steps, retry_failed=retry_failed)
    if not pending:
        return
    models = sorted({dataset.specs[step].model.name for step in order.steps})
    say(f"{dataset.name}: labeling {count(len(pending), 'batch')} with {', '.join(models)}")
    from flora_assets.runner import run_backlog  # Dagster takes a second to import.

    calls_before = bars.calls
    try:
        run_backlog(lake, pending, bars, retry_failed=retry_failed)
    except ServerError:
        # A mistyped URL or model must not become what later backfills use.
        if order.previous and bars.calls == calls_before:
            remember(lake, order.previous.model_copy(update={"source": dataset.source}))
        raise


def _notes(order: Order) -> list[str]:
    notes = list(order.intake.listing.notes)
    if missing := order.intake.missing:
        notes.append(f"{count(len(missing), 'episode')} missing (no video yet): {_ranges(missing)}")
    present = [episode for episode in order.intake.episodes.values() if episode.tracks]
    taskless = sum(not episode.task and not episode.error for episode in present)
    if taskless and any(order.dataset.specs[step].role == "rewarder" for step in order.steps):
        notes.append(f"{count(taskless, 'episode')} with no task, so no rewards: pass --task")
    return notes


def _ranges(keys: list[str]) -> str:
    """Such as '0, 3, 5-99'."""
    runs = groupby(enumerate(keys), lambda k: int(k[1]) - k[0] if k[1].isdecimal() else k[1])
    spans = [[key for _, key in run] for _, run in runs]
    parts = [f"{span[0]}-{span[-1]}" if span[1:] else span[0] for span in spans]
    return ", ".join(parts[:20]) + (", ..." if parts[20:] else "")


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}
