"""A lake that an earlier release wrote opens whole, and none of its answers is paid for again."""

import io
import json
import os
import pickle
import subprocess
import sys
import tarfile
from pathlib import Path

import polars as pl
import pytest

import flora_assets
from flora_assets import Flora
from flora_assets.lake.store import FORMAT_VERSION, Lake
from flora_assets.lake.tables import COMPLETIONS
from tests.support.painted import write_episode
from tests.support.processes import ROOT
from tests.support.truth import Truth

RELEASES = ["228cbd5"]
RECIPE = 'name = "all"\nvalidation = 0'

# Runs in the release's own tree, with its own test helpers.
WRITE_LAKE = """
import contextlib, pickle, sys
import flora_assets
from flora_assets.cli.app import app
from flora_assets.catalog.views import view_descriptions
from tests.support.review import serving

url, tree = sys.argv[1:]
assert flora_assets.__file__.startswith(tree)

def flora(*arguments):
    assert not app(list(arguments), standalone_mode=False)

flora("label", "data", "--server", url)
flora("accept", "data", "--reason", "known")
with serving("flora-lake") as page:
    page.edit("data/ep0", "caption", 0, caption="Wipe the table.")
    page.edit("data/ep0", "outcome", score=3)
flora("mix", "all.toml")
views = flora_assets.connect()
rows = {name: views.sql(f"FROM {name}").pl().to_dicts() for name in view_descriptions()}
pickle.dump(rows, open("rows.pickle", "wb"))
"""
CHECK_IMPORTS = """
from flora_assets import connect
from flora_assets.definitions import definitions, defs
from flora_assets.errors import FloraError, UsageError
from flora_assets.export.torch_data import ClipDataset
"""
LIST_INTERFACE = """
import json, typer.main
from flora_assets.cli.app import app
from flora_assets.definitions import defs
from flora_assets.resources.options import current_settings

def flags(command, path):
    yield from (f"{path} {flag}" for each in command.params for flag in each.opts if flag[0] == "-")
    for name, child in getattr(command, "commands", {}).items():
        yield from flags(child, f"{path} {name}")

def keys(table, path):
    for key, value in table.items():
        yield from keys(value, f"{path}.{key}") if isinstance(value, dict) else [f"{path}.{key}"]

repository = defs.get_repository_def()
print(json.dumps([
    *flags(typer.main.get_command(app), "flora"),
    *keys(current_settings().model_dump(), "settings"),
    *(each.name for each in (*repository.get_all_jobs(), *repository.sensor_defs)),
    *(each.name for each in repository.schedule_defs),
    *(key.to_user_string() for key in repository.asset_graph.get_all_asset_keys()),
    *(key.to_user_string() for key in repository.asset_graph.asset_check_keys),
]))
"""


@pytest.fixture(params=RELEASES)
def release(request, tmp_path):
    """The release's source tree."""
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout's history does not have {request.param}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "release", filter="data")
    return tmp_path / "release"


def run_in(tree, code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tree)})


def assert_same_rows(expected):
    """A view may have gained columns since, after those that it had."""
    views = flora_assets.connect()
    for view, rows in expected.items():
        now = views.sql(f"FROM {view}").pl()
        now = now.select(now.columns[: len(rows[0])]) if rows else now
        if "step" in now.columns:  # The scan is new.
            now = now.filter(~pl.col("step").is_in(["grips", "motion"]))
        assert sorted(map(repr, now.to_dicts())) == sorted(map(repr, rows)), view


@pytest.mark.slow
def test_its_lake_has_the_same_rows_and_manifests_and_needs_no_call(release, server, rubric):
    Path("all.toml").write_text(RECIPE)
    Path("flora.toml").write_text(f'rubrics = "{rubric}"\n[outcome]\nrationale = true')
    server.truths = {1: Truth(3, [(0.5, 2)], [(2, 3, 1)])}  # A success that ends in failure.
    write_episode("data", 0, 3)
    write_episode("data", 1, 3)
    run_in(release, WRITE_LAKE, server.url, release)
    rows, flora = pickle.loads(Path("rows.pickle").read_bytes()), Flora()
    assert all(rows[view] for view in ("reviews", "rubric_rewards", "training_manifests"))
    assert flora.sql("SELECT reason FROM stored_acceptances").fetchall() == [("known",)]
    (manifest_id,) = {row["manifest_id"] for row in rows["mixtures"]}
    server.take_calls()

    versions = Lake("flora-lake").versions()
    assert_same_rows(rows)
    assert (flora.status().backlog, flora.status().stale) == ([], [])
    assert Lake("flora-lake").versions() == versions, "reading upgraded the lake"

    flora.label("data", server=server.url)  # It scans the batch, which is then checked again.
    assert_same_rows(
        {view: rows[view] for view in rows if view not in ("batches", "check_results")}
    )
    assert flora.mix("all.toml")[0].manifest_id == manifest_id

    # A copy has no rows yet, so its labels have to come from the stored answers.
    assert flora.label("data", name="copy", server=server.url).ok
    assert server.calls == []
    assert flora.sql("SELECT count(*) FROM rubric_rewards").fetchall() == [(4,)]

    write_episode("data", 2, 3)
    assert flora.label("data", server=server.url).calls == 5
    properties = Lake("flora-lake").delta(COMPLETIONS).metadata().configuration
    assert properties["flora.formatVersion"] == str(FORMAT_VERSION)
    assert flora.sql("FROM holds WHERE dataset = 'data'").fetchall() == []
    assert flora.mix("all.toml", as_of="all@1")[0].manifest_id == manifest_id


@pytest.mark.slow
def test_its_flags_settings_dagster_names_and_imports_are_still_there(release):
    then, now = (set(json.loads(run_in(tree, LIST_INTERFACE))) for tree in (release, ROOT))
    assert len(then) > 200
    assert then - now == set()
    run_in(ROOT, CHECK_IMPORTS)
