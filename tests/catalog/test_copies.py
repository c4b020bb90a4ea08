"""One video in two places, and a dataset that was encoded again."""

import shutil
from pathlib import Path

import pytest

from flora_assets import Flora, FloraError
from flora_assets.catalog.opening import open_lake
from flora_assets.review.index import EpisodeIndex
from flora_assets.review.sample import drawn
from tests.support.painted import write_episode
from tests.support.review import serving

OPERATORS = "SELECT metadata ->> 'operator' FROM episodes ORDER BY episode_id"


def copy_episode(key, task):
    shutil.copy("data/ep0.mp4", f"data/{key}.mp4")
    Path(f"data/{key}.txt").write_text(task)


def test_a_copy_shares_reviews_and_with_the_same_task_answers_and_imports(label, query):
    write_episode("data", 0, 2, "Lift it.")
    copy_episode("other-task", "Drop it.")
    copy_episode("same-task", "Lift it.")
    assert label("data", "--only", "outcome") == {"outcome": 2}
    Path("scores.csv").write_text("episode_id,score\nep0,2")
    Flora().import_labels("scores.csv")
    with serving("flora-lake") as reviewer:
        reviewer.edit("data/ep0", "outcome", score=3)
    assert query("SELECT imported_score, reviewed_score FROM outcomes ORDER BY episode_id") == [
        (2, 3),
        (None, 3),
        (2, 3),
    ]


def test_a_copy_has_the_videos_metadata_until_it_gets_its_own(query):
    write_episode("data", 0, 1)
    copy_episode("twin", "Wave.")
    Flora().scan("data", shutil.copytree("data", "elsewhere"))
    for key, operator, expected in (("twin", "Bo", ["Bo", "Bo"]), ("ep0", "Al", ["Al", "Bo"])):
        Path("who.csv").write_text(f"episode_id,operator\ndata/{key},{operator}")
        Flora().import_metadata("who.csv")
        assert [name for (name,) in query(OPERATORS)] == [*expected, None, None]


def test_an_import_stays_when_its_episodes_task_is_corrected(query):
    Flora().scan(write_episode("data", 0, 1, "Lfit it."))
    Path("scores.csv").write_text("episode_id,score\nep0,2")
    Flora().import_labels("scores.csv")
    Path("data/ep0.txt").write_text("Lift it now.")
    Flora().scan("data")
    assert query("SELECT task, score FROM outcomes") == [("Lift it now.", 2)]


def test_forgetting_a_copy_leaves_its_original_in_the_same_dataset(label, query):
    write_episode("data", 0, 1, "Lift it.")
    copy_episode("a-twin", "Lift it.")
    label("data", "--only", "outcome")
    assert Flora().lake_forget("data/a-twin", yes=True).copies == ["data/ep0"]
    assert not label("data", "--only", "outcome")
    assert query("SELECT episode_id, score FROM outcomes") == [("data/ep0", 5)]
    assert query("SELECT episode_id FROM model_calls WHERE kind = 'outcome'") == [("data/ep0",)]


def test_the_review_sample_is_not_redrawn_by_a_renaming_or_a_copy(label):
    def sample():
        rows = drawn(EpisodeIndex(open_lake("flora-lake")).current(), {})
        return [(r["episode_id"].partition("/")[2], r["segment_id"], r["population"]) for r in rows]

    for number in range(6):
        write_episode("data", number, 4)
    label("data", "--only", "captions", postprocess=True)
    assert len(before := sample()) >= 6
    Flora().lake_rename("data", "kitchen")
    assert sample() == before
    Flora().scan(shutil.copytree("data", "a-copy"))
    assert sample() == before
    label("a-copy", "--only", "captions", postprocess=True)
    assert sample() == before


@pytest.fixture
def put(footage):
    """`episode-deleted` is `control` without episode 1, renumbered and encoded again."""

    def put(case):
        shutil.rmtree("set", ignore_errors=True)
        shutil.copytree(footage.parent / "cases" / case, "set", copy_function=shutil.copyfile)

    put("control")
    Flora().scan("set")
    return put


def test_an_episode_is_no_copy_of_its_former_self(put, query):
    put("episode-deleted")
    Flora().scan("set")
    assert query("SELECT count(*), count(duplicate_of), sum(len(reasons)) FROM scans") == [
        (5, 0, 0)
    ]
    assert query("FROM near_duplicates") == []
    with pytest.raises(FloraError, match="different episodes"):
        Flora().lake_forget("set/1")


def test_a_file_is_not_believed_about_numbers_that_passed_to_new_encodings(put, query):
    Path("who.csv").write_text("episode_id,operator\n" + "".join(f"{n},op{n}\n" for n in range(6)))
    Flora().import_metadata("who.csv")
    put("episode-deleted")
    Flora().scan("set")
    result = Flora().import_metadata("who.csv")
    assert (result.outdated, result.unknown) == (["1", "2", "3", "4"], ["5"])
    assert query(OPERATORS) == [("op0",), *[(None,)] * 4]


def test_forgetting_reaches_a_recording_that_only_a_trial_has(label):
    write_episode("data", 0, 1, "Sort the zebra letters.")
    label("data", "--only", "outcome")
    Path("data/ep0.txt").unlink()
    label("data", "--only", "outcome", "--task", "Feed the zebra.", "--trial", "t")
    Path("data/ep0.txt").write_text("Sort the zebra letters.")
    Path("data/ep0.mp4").rename("data/moved.mp4")
    Path("data/ep0.txt").rename("data/moved.txt")
    Flora().scan("data")
    assert Flora().lake_forget("data/moved", yes=True).copies == []
    assert Flora().sql("FROM stored_outcome_rewards").fetchall() == []
