"""`flora check`, `flora accept` and `flora baseline`."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from flora_assets.cli.finishing import finish_and_curate
from flora_assets.cli.terminal import count, show, show_json, show_table
from flora_assets.config.load import load_settings
from flora_assets.errors import UsageError
from flora_assets.ingest.datasets import load_datasets
from flora_assets.lake.store import Lake
from flora_assets.lake.views import connect, named_queries
from flora_assets.pipeline.postprocess import apply_curation_settings
from flora_assets.quality.baseline import pin
from flora_assets.quality.holds import accept

_TOTALS = """
    SELECT dataset, check_name,
           count(*) FILTER (status = 'passed') AS passed,
           count(*) FILTER (status = 'failed') AS failed,
           count(*) FILTER (status = 'too_little_data') AS too_little_data
    FROM check_results SEMI JOIN episodes USING (batch_id)
    WHERE status != 'not_applicable' GROUP BY ALL ORDER BY ALL
"""


def run_check(location: str, config: Path | None, *, as_json: bool) -> int:
    settings, lake = load_settings(config), Lake.open(location, to_write=True)
    finish_and_curate(lake, apply_curation_settings(lake, settings), settings)
    views = connect(lake)
    totals, failed = views.sql(_TOTALS).pl(), views.sql(named_queries()["failed_checks"]).pl()
    if as_json:
        show_json({"checks": totals.to_dicts(), "failed_checks": failed.to_dicts()})
    else:
        show_table(["dataset", "check", "passed", "failed", "too little data"], totals.rows())
        show("")
        print_failed_checks(failed.to_dicts())
    return 3 if failed["held"].sum() else 0


def print_failed_checks(rows: Sequence[dict[str, Any]]) -> None:
    """Those that hold episodes or warn, a line for each check of a dataset."""
    key = itemgetter("dataset", "asset", "check_name")
    open_ = [row for row in rows if row["held"] or row["level"] == "warn"]
    for (dataset, asset, check), group in groupby(sorted(open_, key=key), key):
        first, *others = failed = list(group)
        where = first["batch_id"] + f" and {len(others)} more" * bool(others)
        held = sum(row["held"] for row in failed)
        effect = f"holds {count(held, 'episode')}" if held else "warns"
        message = f"{dataset}, {asset}: the check {check} {effect} ({where}): {first['message']}"
        show(message, "red" if held else "yellow")
    if any(row["held"] for row in rows):
        show("`flora sql 'FROM holds'` lists them; `flora accept BATCH_OR_EPISODE` releases them.")


def run_accept(location: str, targets: list[str], check: str | None, reason: str | None) -> None:
    lake = Lake.open(location, to_write=True)
    held = "SELECT count(DISTINCT episode_id) FROM holds"
    before = connect(lake).sql(held).fetchall()[0][0]
    accepted = accept(lake, targets, check and check.lower(), reason)
    after = connect(lake).sql(held).fetchall()[0][0]
    released = count(before - after, "episode")
    show(f"Accepted {count(len(accepted), 'failure')}: {released} released, {after:,} still held.")


def run_baseline(location: str, dataset: str, batches: list[str], *, rolling: bool) -> None:
    lake = Lake.open(location, to_write=True)
    if dataset not in (known := load_datasets(lake)):
        raise UsageError(f"The lake has no dataset {dataset}, only {', '.join(known)}.")
    if rolling and batches:
        raise UsageError("--rolling takes no batches.")
    pin(lake, dataset, None if rolling else batches)
    kind = "rolling" if rolling else f"pinned to {', '.join(batches) or 'its batches so far'}"
    show(f"The baseline of {dataset} is {kind}. `flora check` applies it.")
