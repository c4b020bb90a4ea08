"""A lake that an earlier release wrote opens whole, and none of its answers is paid for again."""

import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
from contextlib import chdir
from pathlib import Path

import polars as pl
import pytest

import flora_assets
from flora_assets import Flora
from flora_assets.catalog.migrations import migrate
from flora_assets.catalog.opening import open_lake
from flora_assets.review.index import EpisodeIndex
from flora_assets.review.sample import drawn
from tests.support.builders import RUBRIC
from tests.support.leftovers import files_with
from tests.support.painted import write_episode
from tests.support.processes import OBEY_FILE_PERMISSIONS, ROOT, finish, start
from tests.support.server import ScriptedServer
from tests.support.truth import Truth

pytestmark = pytest.mark.slow
FORMAT_1, FORMAT_2 = "228cbd5", "e968fc9"
NEW_OR_REWORDED = {"recording_id", "table_versions", "spared"}

# These run in the release's own tree, with its own test helpers.
START = """
import os, pickle, shutil, sys
from pathlib import Path
import flora_assets
from flora_assets.cli.app import app
from flora_assets.lake.views import view_descriptions
from tests.support.painted import write_episode
from tests.support.review import serving

url, tree = sys.argv[1:]
assert flora_assets.__file__.startswith(tree)

def flora(*arguments):
    assert not app(list(arguments), standalone_mode=False)

def save(name, **more):
    views = flora_assets.connect()
    rows = {name: views.sql(f"FROM {name}").pl().to_dicts() for name in view_descriptions()}
    pickle.dump(rows | more, open(name, "wb"))

flora("label", "data", "--server", url)
flora("accept", "data", "--reason", "known")
with serving("flora-lake") as page:
    page.edit("data/ep0", "caption", 0, caption="Wipe the table.")
    page.edit("data/ep0", "outcome", score=3)
flora("mix", "all.toml")
"""
MORE = {
    FORMAT_1: 'save("rows.pickle")',
    FORMAT_2: """
from flora_assets.lake.store import Lake
from flora_assets.review.index import EpisodeIndex
from flora_assets.review.sample import drawn

api, outcome = flora_assets.Flora(), {"server": url, "only": "outcome"}
for number, task in ((4, "Lift it."), (5, "Sort the zebra letters."), (6, "Drop it."), (7, "Go.")):
    write_episode("pantry", number, 2, task)
shutil.copy("data/ep0.mp4", "pantry/twin.mp4")
api.label("pantry", server=url)
api.mix("all.toml")
api.lake_forget("pantry/ep5", yes=True)
api.lake_forget("pantry/twin", yes=True)
Path("known.csv").write_text("episode_id,operator\\npantry/ep4,Antje\\npantry/ep7,Douglas")
api.import_metadata("known.csv")
Path("scores.csv").write_text("episode_id,score\\npantry/ep7,2")
api.import_labels("scores.csv")
api.label("pantry", model="piloted", episodes="ep4", **outcome)
write_episode("pantry", 8, 2)
api.label("pantry", model="tried", trial="flash", episodes="ep6,ep8", **outcome)
api.label("data", model="promoted", trial="used", episodes="ep1", **outcome)
undo = api.lake_use("used").undo
os.rename("pantry", "shelf")
api.lake_rename("pantry", "shelf")
api.mix("all.toml")
sample = [row["segment_id"] for row in drawn(EpisodeIndex(Lake("flora-lake")).current(), {})]
as_of = [api.mix("all.toml", as_of=f"all@{n}", dry_run=True)[0].manifest_id for n in (1, 2, 3)]
models = "SELECT episode_id, model FROM outcome_rewards ORDER BY 1"
tried = api.sql(models, trial="flash").fetchall()
save("rows.pickle", extras={"undo": undo, "sample": sample, "as_of": as_of, "tried": tried})
""",
}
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
try:
    from flora_assets.labels.settings import load_settings
except ImportError:
    from flora_assets.config.load import load_settings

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
    *keys(load_settings(None).model_dump(), "settings"),
    *(each.name for each in (*repository.get_all_jobs(), *repository.sensor_defs)),
    *(each.name for each in repository.schedule_defs),
    *(key.to_user_string() for key in repository.asset_graph.get_all_asset_keys()),
    *(key.to_user_string() for key in repository.asset_graph.asset_check_keys),
]))
"""


def source_tree(release, folder):
    archive = subprocess.run(["git", "archive", release], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout's history does not have {release}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def run_in(tree, code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tree)})


@pytest.fixture(scope="module")
def old_server():
    server = ScriptedServer()
    server.truths = {1: Truth(3, [(0.5, 2)], [(2, 3, 1)])}  # A success that ends in failure.
    yield server
    server.stop()


@pytest.fixture(scope="module")
def old_lakes(tmp_path_factory, old_server):
    """Returns a folder with a fresh copy of a release's lake, its sources and its views' rows."""
    root = tmp_path_factory.mktemp("releases")

    def restored(release):
        work, original = root / f"work-{release}", root / f"original-{release}"
        if not original.exists():
            tree = source_tree(release, root / release)
            work.mkdir()
            with chdir(work):
                Path("all.toml").write_text('name = "all"\nvalidation = 0')
                Path("rubric.toml").write_text(RUBRIC)
                Path("flora.toml").write_text(
                    'rubrics = "rubric.toml"\n[outcome]\nrationale = true'
                )
                for number in range(2):
                    write_episode("data", number, 3)
                run_in(tree, START + MORE[release], old_server.url, tree)
            shutil.copytree(work, original)
        shutil.rmtree(work)
        old_server.take_calls()
        return shutil.copytree(original, work)

    return restored


def assert_same_rows(lake="flora-lake", but=()):
    """A view may have gained columns since."""
    views = flora_assets.connect(lake)
    for view, rows in pickle.loads(Path("rows.pickle").read_bytes()).items():
        if view not in ("extras", *but):
            columns = [name for name in (rows or [{}])[0] if name not in NEW_OR_REWORDED]
            now = views.sql(f"FROM {view}").pl()
            if view == "check_results":  # A batch's result no longer names an episode that left it.
                left = now.filter(pl.col("message").str.contains("have left"))[
                    "result_id"
                ].to_list()
                rows = [row for row in rows if row["result_id"] not in left]
                now = now.remove(pl.col("result_id").is_in(left))
            if "step" in now.columns and not any(row["step"] == "motion" for row in rows):
                now = now.filter(~pl.col("step").is_in(["grips", "motion"]))  # The scan is new.
            old, new = (
                [repr([r[c] for c in columns]) for r in each] for each in (rows, now.to_dicts())
            )
            assert sorted(new) == sorted(old), view


@pytest.mark.whole_run
def test_format_1_has_the_same_rows_and_manifests_and_needs_no_call(
    old_lakes, old_server, monkeypatch
):
    monkeypatch.chdir(old_lakes(FORMAT_1))
    rows, flora, url = pickle.loads(Path("rows.pickle").read_bytes()), Flora(), old_server.url
    assert all(rows[view] for view in ("reviews", "rubric_rewards", "training_manifests"))
    assert flora.sql("SELECT reason FROM stored_acceptances").fetchall() == [("known",)]
    (manifest_id,) = {row["manifest_id"] for row in rows["mixtures"]}
    assert_same_rows()
    assert (flora.status().backlog, flora.status().stale) == ([], [])

    flora.label("data", server=url)  # It scans the batch, which is then checked again.
    assert_same_rows(but=("batches", "check_results"))
    assert flora.mix("all.toml")[0].manifest_id == manifest_id

    # A copy has no rows yet, so its labels have to come from the stored answers.
    assert flora.label("data", name="copy", server=url).ok
    assert old_server.calls == []
    assert flora.sql("SELECT count(*) FROM rubric_rewards").fetchall() == [(4,)]

    write_episode("data", 2, 3)
    assert flora.label("data", server=url).calls == 5
    assert flora.sql("FROM holds WHERE dataset = 'data'").fetchall() == []
    assert flora.mix("all.toml", as_of="all@1")[0].manifest_id == manifest_id


@pytest.mark.whole_run
def test_format_2_opens_whole_however_it_is_migrated(old_lakes, old_server, monkeypatch, s3):
    """One test, since the release takes a minute to write the lake."""
    for check in (_is_read_only, _is_in_a_bucket, _is_killed, _is_used):
        monkeypatch.chdir(old_lakes(FORMAT_2))
        with monkeypatch.context() as patch:
            check(old_server, patch, s3)


def _is_read_only(server, patch, s3):
    subprocess.run(["chmod", "-R", "a-w", "flora-lake"], check=True)
    said = finish(start("status", prelude=OBEY_FILE_PERMISSIONS), 1)
    subprocess.run(["chmod", "-R", "u+w", "flora-lake"], check=True)
    assert "has to be migrated" in " ".join(said.split())


def _is_in_a_bucket(server, patch, s3):
    for folder in ("dagster", "leases"):
        shutil.rmtree(f"flora-lake/{folder}")
    s3.put("flora-lake", "bucket/lake", recursive=True)
    assert_same_rows("s3://bucket/lake")


def _is_killed(server, patch, s3):
    def die_at(name, nth):
        function, calls = getattr(migrate, name), iter(range(1, 999))

        def or_die(*arguments):
            if next(calls) == nth:
                raise KeyboardInterrupt
            return function(*arguments)

        with pytest.MonkeyPatch.context() as dying:
            dying.setattr(migrate, name, or_die)
            with pytest.raises(KeyboardInterrupt):
                open_lake("flora-lake")

    die_at("_mark_as_current", 9)
    die_at("_overwrite", 4)
    die_at("_overwrite", 30)
    die_at("_bar_forgotten_copies", 1)
    die_at("_mark_as_current", 1)
    assert_same_rows()


def _is_used(server, patch, s3):
    flora, extras = Flora(), pickle.loads(Path("rows.pickle").read_bytes())["extras"]
    models = "SELECT episode_id, model FROM outcome_rewards ORDER BY 1"
    assert_same_rows()
    assert {step for each in flora.status().backlog for step in each["steps"]} == {
        "grips",
        "motion",
    }
    sample = drawn(EpisodeIndex(open_lake("flora-lake")).current(), {})
    assert [row["segment_id"] for row in sample] == extras["sample"]
    as_of = [flora.mix("all.toml", as_of=f"all@{n}", dry_run=True)[0] for n in (1, 2, 3)]
    assert [each.manifest_id for each in as_of] == extras["as_of"]
    assert flora.sql(models, trial="flash").fetchall() == extras["tried"]
    assert flora.diff("flash").labels[0]["episodes"] == 1

    flora.lake_use(extras["undo"])
    flora.lake_use("flash")
    current = dict(flora.sql(models).fetchall())
    assert current["data/ep1"] == current["data/ep0"]
    assert [current[f"shelf/ep{n}"] for n in (4, 6, 7, 8)] == ["piloted", "tried", None, "tried"]
    assert flora.label("data", server=server.url).ok
    assert "left out 2 episodes" in " ".join(flora.scan("shelf").notes)
    assert (server.calls, files_with("zebra", "twin")) == ([], [])

    write_episode("shelf", 9, 2)
    for suffix in ("mp4", "txt"):
        Path(f"shelf/ep9.{suffix}").replace(f"shelf/ep5.{suffix}")
    flora.scan("shelf")
    assert flora.sql("FROM episodes WHERE episode_id = 'shelf/ep5'").fetchall()
    flora.lake_forget("shelf/ep7", yes=True)
    assert files_with("Douglas", "ep7") == []


@pytest.mark.parametrize("release", [FORMAT_1, FORMAT_2])
def test_its_flags_settings_dagster_names_and_imports_are_still_there(release):
    tree = source_tree(release, Path("release").absolute())
    then, now = (set(json.loads(run_in(each, LIST_INTERFACE))) for each in (tree, ROOT))
    assert len(then) > 200
    assert then - now <= {"episodes:freshness"}, "CHANGELOG.md has the step for each of these"
    run_in(ROOT, CHECK_IMPORTS)
