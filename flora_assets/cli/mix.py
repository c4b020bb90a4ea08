"""`flora mix` and `flora why`."""

import json

from flora_assets.cli.finishing import finish_batches
from flora_assets.cli.terminal import count, length, say, show, show_json, show_table
from flora_assets.config.recipe import read_recipes
from flora_assets.config.schema import Settings
from flora_assets.curation.explanation import explain
from flora_assets.curation.manifests import find_manifest
from flora_assets.curation.mixture import mix
from flora_assets.errors import UsageError
from flora_assets.lake.curation_tables import MIXTURES
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import COMPLETIONS
from flora_assets.notices import TINY_MODEL, model_notices
from flora_assets.pipeline.postprocess import apply_curation_settings

_MOST_SHARES = 25
_JSON_COLUMNS = ("recipe", "table_versions", "funnel", "shares")


def run_mix(
    location: str, settings: Settings, as_of: str | None, *, dry_run: bool, as_json: bool
) -> None:
    if not (recipes := read_recipes(settings.recipes)):
        raise UsageError("Name a RECIPE, such as pretraining, or list recipes in flora.toml.")
    lake = Lake.open(location, to_write=not dry_run)
    versions = find_manifest(lake, as_of).versions if as_of else None
    summaries: list[Row] = []
    if dry_run:
        for recipe in recipes:
            with mix(lake, recipe, versions or lake.versions()) as mixture:
                summaries.append(mixture.summary | {"version": None})
    else:
        from flora_assets.orchestration.runner import (
            run_curation,  # Dagster takes a second to import.
        )

        finish_batches(lake, apply_curation_settings(lake, settings), settings)
        run_curation(lake, settings, as_of)
        summaries = [find_manifest(lake, recipe.name).summary for recipe in recipes]
    summaries = [each | {key: json.loads(each[key]) for key in _JSON_COLUMNS} for each in summaries]
    if as_json:
        show_json(summaries if summaries[1:] else summaries[0])
    else:
        for summary in summaries:
            _print(summary)
    if any(recipe.allow_tiny for recipe in recipes):
        for notice in model_notices(lake.read(COMPLETIONS, model=TINY_MODEL)["model"]):
            say(notice, "yellow")


def _print(summary: Row) -> None:
    clips, hours = (
        summary[key] + sum(s[key] for s in summary["funnel"]) for key in ("clips", "hours")
    )
    rows = [["every clip", None, "", clips, length(hours)]]
    for stage in summary["funnel"]:
        clips, hours = clips - stage["clips"], hours - stage["hours"]
        if stage["clips"] or stage["reason"].startswith("not "):
            rows.append(
                [stage["reason"], stage["clips"], length(stage["hours"]), clips, length(hours)]
            )
    show_table(["out because", "clips", "video", "clips left", "video left"], rows)
    balance = summary["recipe"]["balance"]
    for by in ["skill"] if balance in ([], ["skill"]) else ["skill", "cell"]:
        shares = summary["shares"][by]
        show("")
        show_table(
            [by if by == "skill" else "/".join(balance), "before", "after"],
            [[s[by], f"{s['before']:6.1%}", f"{s['after']:6.1%}"] for s in shares[:_MOST_SHARES]],
        )
        if more := len(shares[_MOST_SHARES:]):
            show(f"and {more:,} more, which --format json lists")
    size = f"{count(summary['clips'], 'clip')}, {length(summary['hours'])}"
    title = f"{summary['manifest']}@{summary['version']}" if summary["version"] else "A dry run"
    show(f"\n{title}: {size}, with the id {summary['manifest_id']}", "bold")


def run_why(location: str, episode_id: str, titles: list[str], *, as_json: bool) -> None:
    lake = Lake.open(location)
    names = titles or sorted(set(lake.read(MIXTURES)["manifest"]))
    if not names:
        raise UsageError("The lake has no manifest: make one with `flora mix RECIPE`.")
    manifests = [find_manifest(lake, name) for name in names]
    rows = [{"manifest": m.title} | row for m in manifests for row in explain(m, episode_id)]
    if as_json:
        show_json(rows)
        return
    show_table(
        ["manifest", "start_s", "end_s", "caption", "", "why"],
        [[*list(row.values())[:4], "in" if row["is_in"] else "out", row["reason"]] for row in rows],
    )
