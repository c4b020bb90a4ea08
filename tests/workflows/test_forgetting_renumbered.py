"""Forgetting, imports and exports where ids pass between episodes, as LeRobot's numbers do."""

import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from flora_assets import Flora
from flora_assets.lake.import_tables import IMPORTED_METADATA
from flora_assets.lake.store import Lake
from tests.support.leftovers import files_with
from tests.support.painted import write_episode
from tests.support.review import serving

TASKS = ["Lift the ant.", "Lift the bee.", "Lift the cat.", "Lift the dog.", "Lift the eel."]
KEPT = "SELECT episode_id, task FROM episodes JOIN outcome_rewards USING (episode_id) ORDER BY 1"


def write_numbered(originals):
    shutil.rmtree("data", ignore_errors=True)
    for number, original in enumerate(originals):
        write_episode("data", original, 1, TASKS[original])
        for suffix in ("mp4", "txt"):
            Path(f"data/ep{original}.{suffix}").rename(f"data/{number}.{suffix}")


@pytest.fixture
def label_outcome(label):
    return lambda source="data", **options: label(source, "--only", "outcome", **options)


@pytest.fixture
def names(label_outcome, flora):
    """The bee is deleted, so `data/1` is now the cat. Returns the names of those two videos."""
    write_numbered([0, 1, 2, 3])
    label_outcome(postprocess=True)
    Path("all.toml").write_text('name = "all"\nunit = "episodes"\nvalidation = 0')
    Flora().mix("all.toml")
    write_numbered([0, 2, 3])
    assert not label_outcome()
    refusal = flora("lake", "forget", "data/1", "--yes", status=2).err
    return {task: name for name, task in re.findall(r"(data/1@\w+) .* (bee|cat)\.", refusal)}


def test_the_deleted_episode_goes_and_the_one_that_took_its_id_stays(
    names, flora, label_outcome, query
):
    before = query(KEPT)
    assert "bee" in flora("lake", "forget", names["bee"], "--yes").out
    assert files_with("the bee") == []
    assert not label_outcome()
    assert query(KEPT) == before == [(f"data/{n}", TASKS[o]) for n, o in enumerate([0, 2, 3])]
    assert query("SELECT clips, forgotten_clips FROM mixtures") == [(3, 1)]
    assert not label_outcome(write_episode("other", 1, 1, "Wave."), status=3)


def test_a_renumbered_episode_goes_under_its_earlier_id_too(names, flora, label_outcome, query):
    assert "earlier ids: data/2" in flora("lake", "forget", names["cat"], "--yes").out
    assert files_with("the cat", "the bee") == []
    assert not label_outcome()
    assert query(KEPT) == [("data/0", TASKS[0]), ("data/2", TASKS[3])]
    assert query("SELECT clips, forgotten_clips FROM mixtures") == [(2, 2)]
    assert not label_outcome(write_episode("other", 2, 1, "Wave."), status=3)


def test_forgetting_the_last_one_keeps_the_answers_of_the_episode_that_had_its_id(
    names, flora, label_outcome
):
    (cat, dog) = re.findall(r"data/2@\w+", flora("lake", "forget", "data/2", status=2).err)
    assert "is now data/1" in flora("lake", "forget", cat, status=2).err
    assert "no video" in flora("lake", "forget", "data/2@", status=2).err
    flora("lake", "forget", dog, "--yes")
    assert files_with("the dog") == []
    assert not label_outcome(write_episode("other", 2, 1, TASKS[2]))


def test_every_video_of_an_episode_that_was_recorded_again_goes(flora, label_outcome):
    for original in (0, 1):
        write_numbered([original, 3])
        label_outcome()
    said = flora("lake", "forget", "data/0", "--yes").out
    assert all(task in said for task in TASKS[:2])
    assert files_with(*TASKS[:2]) == []


def test_a_copy_that_has_left_its_source_does_not_keep_the_answers(flora, label_outcome, query):
    write_numbered([0, 1])
    label_outcome()
    flora("scan", shutil.copytree("data", "copy"))
    Path("copy/1.mp4").unlink()
    flora("scan", "copy")
    assert "copy/1" in flora("lake", "forget", "data/1", "--yes").out
    assert query("SELECT episode_id FROM model_calls WHERE kind = 'outcome'") == [("data/0",)]


def test_an_id_is_refused_if_its_video_has_another_id_now(names, flora, label_outcome):
    assert "data/3 is now data/2" in flora("lake", "forget", "data/3", status=2).err
    write_numbered([0, 2, 3, 4])
    label_outcome()
    assert "also seen as data/2: Lift the dog" in flora("lake", "forget", "data/3", status=2).err


@pytest.mark.parametrize("target", ["old id", "old dataset"])
def test_a_video_that_stays_keeps_its_review(target, flora, label_outcome, query):
    write_numbered([0, 3])
    label_outcome(postprocess=True)
    with serving("flora-lake") as reviewer:
        reviewer.edit("data/0", "outcome", score=1)
        reviewer.edit("data/1", "outcome", score=2)
    if target == "old id":
        write_numbered([3])
        label_outcome()
        (name,) = re.findall(r"data/1@\w+", flora("lake", "forget", "data/1", status=2).err)
        kept = "data/0"
    else:
        Path(shutil.copytree("data", "copy"), "0.mp4").unlink()
        label_outcome("copy")
        name, kept = "data", "copy/1"
    flora("lake", "forget", name, "--yes")
    assert query("SELECT episode_id, score, origin FROM outcomes") == [(kept, 2, "review")]
    assert query("SELECT episode_id FROM reviews WHERE score = 2") == [(kept,)]
    assert query("FROM reviews WHERE episode_id = 'data/1' OR episode_id = 'copy/0'") == []


@pytest.mark.parametrize("batch_size", [1, 9])
def test_imports_follow_their_video_and_go_with_it(batch_size, flora, label_outcome, query):
    Path("flora.toml").write_text(f"[batches]\nmax_episodes = {batch_size}")
    write_numbered([0, 1, 2, 3])
    Flora().label("data", only="grips", postprocess=False)
    Path("who.csv").write_text("episode_id,operator\n0,Antje\n1,Beatrix\n3,Douglas")
    Path("scores.csv").write_text("episode_id,score\n1,1\n3,3")
    Flora().import_metadata("who.csv")
    Flora().import_labels("scores.csv")
    write_numbered([0, 2, 3])
    assert label_outcome()["outcome"] == 2, "the dog's score is imported"
    imported = """
        SELECT episodes.metadata->>'operator', if(origin = 'import', score, NULL)
        FROM episodes JOIN outcomes USING (episode_id) ORDER BY episode_id
    """
    assert query(imported) == [("Antje", None), (None, None), ("Douglas", 3)]
    bee, _ = re.findall(r"data/1@\w+", flora("lake", "forget", "data/1", status=2).err)
    flora("lake", "forget", bee, "--yes")
    assert files_with("Beatrix") == []
    assert query(imported) == [("Antje", None), (None, None), ("Douglas", 3)]
    _, dog = re.findall(r"data/2@\w+", flora("lake", "forget", "data/2", status=2).err)
    flora("lake", "forget", dog, "--yes")
    assert files_with("Douglas") == []


def test_metadata_that_names_no_video_does_not_pass_to_the_next_episode(flora, query):
    write_numbered([0, 1])
    Flora().label("data", only="grips", postprocess=False)
    row = {"episode_id": "data/0", "metadata": '{"operator": "Antje"}'}
    Lake("flora-lake").append(IMPORTED_METADATA, [row | {"imported_at": datetime.now(UTC)}])
    write_numbered([1])
    Flora().label("data", only="grips", postprocess=False)
    assert query("SELECT metadata->>'operator' FROM episodes") == [(None,)]
    ant, _ = re.findall(r"data/0@\w+", flora("lake", "forget", "data/0", status=2).err)
    flora("lake", "forget", ant, "--yes")
    assert files_with("Antje") == []


def test_metadata_outlives_a_new_encoding_and_then_a_move_but_skips_a_copy(query):
    def scan():
        Flora().label("data", only="grips", postprocess=False)
        return query("SELECT episode_id, metadata->>'operator' FROM episodes ORDER BY 1")

    write_numbered([0])
    scan()
    Path("who.csv").write_text("episode_id,operator\n0,Antje")
    Flora().import_metadata("who.csv")
    write_numbered([1])
    assert scan() == [("data/0", "Antje")]
    Path("data/0.mp4").rename("data/moved.mp4")
    assert scan() == [("data/moved", "Antje")]
    shutil.copyfile("data/moved.mp4", "data/twin.mp4")
    assert scan() == [("data/moved", "Antje"), ("data/twin", None)]


def test_a_manifest_from_before_a_renumbering_gives_no_episode_list(names, flora):
    export = "--manifest", "all", "--out"
    assert "mix again" in flora("export", "episodes", *export, "lists", status=1).err
    assert not Path("lists").exists()
    (notice,) = Flora().export("jsonl", manifest="all", out="old.jsonl").notices
    assert "3 episodes" in notice
    Flora().mix("all.toml")
    assert Flora().export("episodes", manifest="all", out="lists").notices == []
    assert Path("lists/data/train.json").read_text() == "[0,1,2]"
