"""Forgetting and renaming, on one labeled and mixed lake that each test gets a copy of."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import polars as pl
import pytest

from flora_assets import Flora, FloraError
from flora_assets.catalog.opening import create_lake
from flora_assets.catalog.renaming import find_renaming
from flora_assets.config.schema import Settings, Source
from flora_assets.lake.store import Lake
from flora_assets.pipeline.plan import LabelOptions, plan_labeling
from tests.support.leftovers import files_with
from tests.support.painted import write_episode
from tests.support.processes import OBEY_FILE_PERMISSIONS, finish, start
from tests.support.review import serving
from tests.support.server import ScriptedServer
from tests.support.truth import Truth

SECRET = "Sort the zebra letters."
DIE_AT_THE_NTH_DELETION = """
import itertools, os, signal
from flora_assets.lake.location import LakeFolder
delete, count = LakeFolder.delete_files, itertools.count(1)
def die_or_delete(lake, uris):
    if next(count) == {nth}:
        os.kill(os.getpid(), signal.SIGKILL)
    delete(lake, uris)
LakeFolder.delete_files = die_or_delete
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The lake records where its source is, so every test works in this one's sibling."""
    folder, server = tmp_path_factory.mktemp("owned") / "work", ScriptedServer()
    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for number, task in enumerate(["Tidy the table.", SECRET, "Tidy the shelf."]):
            server.truths[number] = Truth(4, [(0.5, 2), (2, 3.5)], [])
            write_episode("pantry", number, 4, task)
        Path("pantry/ep1.mp4").rename("pantry/private.mp4")
        Path("pantry/ep1.txt").rename("pantry/private.txt")
        Path("flora.toml").write_text("[batches]\nmax_episodes = 2")
        Path("all.toml").write_text('name = "all"\nvalidation = 0')
        Flora().label("pantry", server=server.url)
        with serving("flora-lake") as reviewer:
            reviewer.edit("pantry/private", "caption", 0, caption="Hide the zebra.")
        Flora().mix("all.toml")
    server.stop()
    return shutil.copytree(folder, folder.with_name("original"))


@pytest.fixture(autouse=True)
def _in_a_copy(original, _in_own_folder, monkeypatch, request):
    shutil.rmtree(work := original.with_name("work"))
    monkeypatch.chdir(shutil.copytree(original, work))
    if not request.node.get_closest_marker("whole_run"):
        shutil.rmtree("flora-lake/dagster")


def episodes_in_manifest(query):
    return [
        id_ for (id_,) in query("SELECT DISTINCT episode_id FROM training_manifests ORDER BY 1")
    ]


@pytest.mark.slow
def test_without_yes_it_only_says_what_would_go(flora, query):
    said = flora("lake", "forget", "pantry/private").out
    assert "all@1 loses 2 clips" in said
    assert all(word in said for word in ("model_calls", "reviews", "--yes"))
    assert len(episodes_in_manifest(query)) == 3
    assert "no episode pantry/nope" in flora("lake", "forget", "pantry/nope", status=2).err


@pytest.mark.whole_run
def test_no_file_keeps_a_forgotten_episode_and_no_run_takes_it_back(flora, label, query):
    assert files_with("zebra")
    Path("flora-lake/dagster/ui.log").write_text("A check failed on pantry/private.")
    flora("lake", "forget", "pantry/private", "--yes")
    assert files_with("zebra", "private") == []
    assert episodes_in_manifest(query) == ["pantry/ep0", "pantry/ep2"]
    assert query("SELECT clips, forgotten_clips FROM mixtures") == [(4, 2)]
    assert not label("pantry")
    assert files_with("zebra", "private") == []
    (again,) = Flora().mix("all.toml", as_of="all@1", dry_run=True)
    assert again.clips == 4
    assert "already forgotten" in flora("lake", "forget", "pantry/private", status=2).err


@pytest.mark.whole_run
def test_forgetting_touches_only_its_own_runs_on_a_shared_instance(flora, label, monkeypatch):
    import dagster as dg

    monkeypatch.setenv("DAGSTER_HOME", str(home := Path("team").absolute()))
    home.mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    (home / "sales.db").write_text("not SQLite")
    theirs = [dg.asset(name=name)(lambda: None) for name in ("sales", "episodes")]
    with dg.DagsterInstance.from_config(str(home)) as instance:
        run_id = dg.materialize(theirs, instance=instance).run_id
        instance.report_runless_asset_event(dg.AssetObservation("orders"))
        label("pantry", "--lake", "other", "--only", "outcome", "--episodes", "ep0")
        others = set(instance.get_run_ids())
        label("pantry", "--only", "outcome", "--model", "b", postprocess=True)
        assert files_with("private", under=home)
        flora("lake", "forget", "pantry/private", "--yes")
        assert files_with("private", under=home) == []
        assert others <= set(instance.get_run_ids())
        assert instance.has_asset_key(dg.AssetKey("orders"))
        for asset in theirs:
            events = instance.fetch_materializations(asset.key, limit=99).records
            assert run_id in {event.run_id for event in events}


@pytest.mark.whole_run
def test_a_failed_check_of_an_earlier_batch_does_not_keep_a_forgotten_name(flora, label):
    Path("pantry/confidential.mp4").write_text("not a video")
    label("pantry", postprocess=True, status=3)
    write_episode("pantry", 3, 2)
    label("pantry", postprocess=True, status=3)
    assert any("dagster" in path for path in files_with("confidential"))
    flora("lake", "forget", "pantry/confidential", "--yes")
    assert files_with("confidential") == []


def test_forgetting_reaches_the_paths_and_ids_from_before_a_move(flora, label, query):
    os.renames("pantry", "far/pantry")
    assert not label("far/pantry")
    Path("far/pantry").rename("day1")
    os.renames("day1", "far/pantry/day1")
    assert not label("far/pantry")
    said = flora("lake", "forget", "pantry/day1/private", "--yes").out
    assert "earlier ids: pantry/private" in said
    assert files_with("zebra", "private") == []
    assert episodes_in_manifest(query) == ["pantry/ep0", "pantry/ep2"]


def test_a_copy_keeps_the_answers_that_it_shares_with_a_forgotten_original(flora, label, query):
    shutil.copytree("pantry", "shelf")
    Path("shelf/private.txt").write_text("Sort the letters.")
    label("shelf")
    shared = "SELECT count(*) FROM model_calls WHERE episode_id != 'pantry/private'"
    before = query(shared)
    flora("lake", "forget", "pantry", "--yes")
    assert query("SELECT count(*) FROM model_calls") == before
    assert files_with("zebra letters", "pantry/") == []
    assert query("SELECT episode_id, caption FROM reviews") == [
        ("shelf/private", "Hide the zebra.")
    ]
    assert not label(shutil.copytree("shelf", "larder"))


def test_videos_that_moved_into_a_subfolder_are_followed(label, query):
    Path("pantry").rename("shelf")
    os.renames("shelf", "pantry/shelf")
    assert not label("pantry/shelf")
    assert query("SELECT dataset, count(*) FROM episodes GROUP BY ALL") == [("shelf", 3)]


def test_a_copy_in_a_subfolder_does_not_take_the_dataset_over(label, query):
    Path(shutil.copytree("pantry", "shelf")).rename("pantry/shelf")
    assert not label("pantry/shelf")
    assert query("SELECT DISTINCT dataset FROM episodes ORDER BY 1") == [("pantry",), ("shelf",)]


def test_a_forgotten_video_is_not_labeled_under_another_name(flora, label, query):
    flora("lake", "forget", "pantry/private", "--yes")
    shutil.copytree("pantry", "copy")
    assert not label("copy", postprocess=True, status=3)
    assert query("FROM check_results WHERE check_name = 'readable' AND status = 'failed'") == []
    flora("export", "delta", "--out", "current")
    assert SECRET not in pl.read_delta("current/episodes")["task"]
    assert query("SELECT episode_id, status FROM failures") == [("copy/private", "forgotten")]
    assert "--retry-failed" not in flora("status").out
    flora("lake", "forget", "copy/private", "--yes")
    assert files_with("zebra", "private") == []


@pytest.mark.slow
def test_a_manifest_of_a_deleted_original_says_how_to_take_the_copy(flora, label, query):
    label(shutil.copytree("pantry", "shelf"), postprocess=True)
    Path("whole.toml").write_text('name = "whole"\nunit = "episodes"\nvalidation = 0')
    assert flora("mix", "whole.toml", "--dry-run", "--format", "json").json()["clips"] == 6
    shutil.rmtree("pantry")
    assert "flora lake forget pantry" in " ".join(flora("mix", "all.toml").err.split())
    flora("lake", "forget", "pantry", "--yes")
    assert "is gone" not in flora("mix", "all.toml").err
    assert episodes_in_manifest(query) == ["shelf/ep0", "shelf/ep2", "shelf/private"]


@pytest.mark.slow
@pytest.mark.whole_run
def test_a_forgotten_dataset_leaves_nothing_though_the_command_is_killed(flora, query):
    command = ["lake", "forget", "pantry", "--yes"]
    finish(start(*command, prelude=DIE_AT_THE_NTH_DELETION.format(nth=5)), -signal.SIGKILL)
    assert "flora lake tidy" in flora("mix", "all.toml", status=1).err
    flora(*command)
    assert files_with("zebra", "private", "Tidy the") == []
    assert query("SELECT count(*) FROM stored_arrivals") == [(0,)]


def test_a_renamed_dataset_keeps_its_labels_reviews_and_manifests(flora, label, query):
    Path("pantry").rename("shelf")
    assert "pantry" in flora("export", "jsonl", "--out", "dead.jsonl", status=None).err
    assert not Path("dead.jsonl").exists()
    assert not label("shelf", postprocess=True), "the folder's new name is noticed"
    assert episodes_in_manifest(query) == ["shelf/ep0", "shelf/ep2", "shelf/private"]
    flora("lake", "rename", "shelf", "larder")
    assert query("SELECT episode_id FROM clips WHERE caption = 'Hide the zebra.'") == [
        ("larder/private",)
    ]
    flora("export", "jsonl", "--manifest", "all", "--out", "clips.jsonl")
    clips = pl.read_ndjson("clips.jsonl")
    assert clips.height == 6
    assert "pantry/" not in Path("clips.jsonl").read_text()
    assert not label("shelf")
    assert query("SELECT DISTINCT dataset FROM episodes") == [("larder",)]


def test_a_partial_copy_elsewhere_is_not_taken_for_a_source_that_is_unplugged():
    Path("elsewhere").mkdir()
    moved = Path("pantry").rename("elsewhere/sample").absolute()

    def renaming():
        (plan,), _ = plan_labeling(
            Lake("flora-lake"), [Source(path=str(moved), name="sample")], Settings(), LabelOptions()
        )
        return find_renaming(plan.changes)

    assert renaming().new == "sample"
    (moved / "ep2.mp4").unlink()
    assert renaming() is None


def test_a_folder_that_moved_without_an_episode_is_noted_once(server):
    os.renames("pantry", "elsewhere/shelf")

    def notes(**options):
        result = Flora().label("elsewhere/shelf", server=server.url, postprocess=False, **options)
        return " ".join(result.notes)

    assert "forget" not in notes(dry_run=True), "with every episode, it is the same dataset"
    Path("elsewhere/shelf/ep2.mp4").unlink()
    assert "flora lake forget pantry" in notes()
    assert "forget" not in notes()


def test_a_new_dataset_with_another_ones_files_is_noted(server):
    def notes(source):
        return " ".join(Flora().label(source, server=server.url, dry_run=True).notes)

    assert "the dataset pantry has some of the same files" in notes("pantry/ep0.mp4")
    assert "same files" not in notes("pantry")
    write_episode("pantry/later", 3, 4)
    assert "same files" not in notes("pantry/later")


def test_tidy_and_the_delta_export_leave_only_current_rows(flora, label, query):
    def exported(name):
        rows = pl.read_delta(f"current/{name}").select("episode_id", "label_version")
        return sorted(rows.rows())

    flora("export", "delta", "--out", "current")
    untouched = {p: p.stat().st_mtime for p in Path("current/captions").rglob("*.*")}
    Path("flora.toml").write_text("[outcome]\nframes = 4")
    label("pantry", "--only", "outcome", postprocess=True)
    flora("export", "delta", "--out", "current")
    current = query("SELECT episode_id, label_version FROM outcome_rewards ORDER BY 1")
    assert pl.read_delta("flora-lake/outcome_rewards").height == 6
    assert exported("outcome_rewards") == current
    assert {p: p.stat().st_mtime for p in Path("current/captions").rglob("*.*")} == untouched

    result = Flora().lake_tidy(keep_hours=0, drop_superseded=True)
    assert result.rows_dropped == 3
    assert result.bytes_freed > 0
    assert (
        query("SELECT episode_id, label_version FROM stored_outcome_rewards ORDER BY 1") == current
    )
    (again,) = Flora().mix("all.toml", as_of="all@1", dry_run=True)
    assert [(again.manifest_id,)] == query("SELECT manifest_id FROM mixtures")


def test_mixing_as_of_an_earlier_manifest_says_if_that_becomes_the_latest(flora, label):
    assert "latest" not in flora("mix", "all.toml", "--as-of", "all@1").err
    write_episode("pantry", 3, 4)
    label("pantry")
    flora("mix", "all.toml")
    assert "all@3 is now the latest" in flora("mix", "all.toml", "--as-of", "all@1").err


def test_a_delta_export_is_refreshed_only_by_its_own_lake(flora):
    flora("export", "delta", "--out", "current")
    before = pl.read_delta("current/clips").sort("segment_id")
    create_lake("other")
    refused = flora("export", "delta", "--out", "current", "--lake", "other", status=2)
    assert "written from another lake" in " ".join(refused.err.split())
    assert pl.read_delta("current/clips").sort("segment_id").equals(before)

    Path("flora-lake").rename("moved")
    flora("lake", "forget", "pantry/private", "--yes", "--lake", "moved")
    flora("export", "delta", "--out", "current", "--lake", "moved")
    assert set(pl.read_delta("current/clips")["episode_id"]) == {"pantry/ep0", "pantry/ep2"}


def test_duckdb_reads_the_delta_export(query):
    import duckdb
    from deltalake import DeltaTable

    Flora().export("delta", out="current")
    clips = DeltaTable("current/clips").to_pyarrow_dataset()
    sql = "SELECT episode_id, start_s, caption, skill FROM clips ORDER BY ALL"
    assert duckdb.connect().register("clips", clips).sql(sql).fetchall() == query(sql)


def test_a_manifest_pins_only_what_it_read(query):
    pinned = {name for (name,) in query("SELECT table_name FROM stored_pins")}
    assert "clips" in pinned
    assert "model_calls" not in pinned


@pytest.fixture
def read_only_lake():
    subprocess.run(["chmod", "-R", "a-w", "flora-lake"], check=True)
    yield
    subprocess.run(["chmod", "-R", "u+w", "flora-lake"], check=True)


def test_a_read_only_lake_says_so_and_can_be_read(read_only_lake, server):
    def run(*command, status=0):
        return finish(start(*command, prelude=OBEY_FILE_PERMISSIONS), status)

    label = ["label", "pantry", "--server", server.url]
    forget = ["lake", "forget", "pantry", "--yes"]
    for command in (label, forget, ["mix", "all.toml"], ["check"], ["lake", "tidy"]):
        output = run(*command, status=1)
        assert "is read-only" in output
        assert not re.search("panic|free space", output)
    assert "pantry" in run("status")
    run("export", "jsonl", "--out", "clips.jsonl")
    assert SECRET in Path("clips.jsonl").read_text()


def test_a_write_that_the_storage_refuses_is_explained():
    with pytest.raises(FloraError, match="read-only"), Lake("flora-lake").storage_errors():
        raise OSError(30, "Read-only file system")
