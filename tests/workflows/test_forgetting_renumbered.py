"""Forgetting where an id has passed from one episode to another, as LeRobot's numbers do."""

import re
import shutil
from pathlib import Path

import pytest

from flora_assets import Flora
from tests.support.leftovers import files_with
from tests.support.painted import write_episode

TASKS = ["Lift the ant.", "Lift the bee.", "Lift the cat.", "Lift the dog."]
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
