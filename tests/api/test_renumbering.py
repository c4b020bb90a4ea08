"""Forgetting, imports and exports where ids pass between episodes, as LeRobot's numbers do."""

import re
import shutil
from pathlib import Path

import pytest

from flora_assets import Flora
from flora_assets.errors import UsageError
from flora_assets.training.inputs import gather_references
from tests.support.leftovers import files_with
from tests.support.painted import write_episode
from tests.support.review import serving

TASKS = ["Lift the ant.", "Lift the bee.", "Lift the cat.", "Lift the dog.", "Lift the eel."]
OPERATORS = "SELECT metadata->>'operator' FROM episodes ORDER BY episode_id"
KEPT = "SELECT episode_id, task FROM episodes JOIN outcome_rewards USING (episode_id) ORDER BY 1"


def write_numbered(originals):
    shutil.rmtree("data", ignore_errors=True)
    for number, original in enumerate(originals):
        write_episode("data", original, 1, TASKS[original])
        for suffix in ("mp4", "txt"):
            Path(f"data/ep{original}.{suffix}").rename(f"data/{number}.{suffix}")


def scan(**options):
    Flora().label("data", only="grips", postprocess=False, **options)


def import_operators(*names):
    lines = (f"{number},{name}\n" for number, name in enumerate(names))
    Path("who.csv").write_text("".join(["episode_id,operator\n", *lines]))
    Flora().import_metadata("who.csv")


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
    assert files_with("the cat") == []
    assert not label_outcome()
    assert query(KEPT) == [("data/0", TASKS[0]), ("data/2", TASKS[3])]
    assert query("SELECT clips, forgotten_clips FROM mixtures") == [(3, 1)]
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


def test_a_video_that_stays_keeps_its_review(flora, label_outcome, query):
    write_numbered([0, 3])
    label_outcome(postprocess=True)
    with serving("flora-lake") as reviewer:
        reviewer.edit("data/0", "outcome", score=1)
        reviewer.edit("data/1", "outcome", score=2)
    Path(shutil.copytree("data", "copy"), "0.mp4").unlink()
    label_outcome("copy")
    flora("lake", "forget", "data", "--yes")
    assert query("SELECT episode_id, score, origin FROM outcomes") == [("copy/1", 2, "review")]
    assert query("SELECT episode_id FROM reviews WHERE score = 2") == [("copy/1",)]
    assert query("FROM reviews WHERE episode_id = 'data/1' OR episode_id = 'copy/0'") == []


@pytest.mark.parametrize("batch_size", [1, 9])
def test_imports_follow_their_video_and_go_with_it(batch_size, flora, label_outcome, query):
    Path("flora.toml").write_text(f"[batches]\nmax_episodes = {batch_size}")
    write_numbered([0, 1, 2, 3])
    scan()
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


@pytest.mark.parametrize("piloted", ["0", "1"])
def test_a_pilot_after_a_renumbering_leaves_the_metadata_with_its_video(piloted, query):
    write_numbered([0, 1])
    scan()
    import_operators("Antje", "Beatrix")
    write_numbered([1, 2])
    scan(episodes=[piloted])
    scan()
    assert query(OPERATORS) == [("Beatrix",), (None,)]


def test_a_video_that_returns_to_an_id_in_a_pilot_has_its_latest_metadata(query):
    for originals, operators in (([0, 1], ["Ant", "Bea"]), ([1, 0], ["Beatrix", "Antje"])):
        write_numbered(originals)
        scan()
        import_operators(*operators)
    write_numbered([0, 1])
    scan(episodes=["0"])
    assert query(OPERATORS)[0] == ("Antje",)


def test_an_episode_that_is_recorded_again_loses_its_metadata_with_a_warning(flora, query):
    write_numbered([0])
    scan()
    import_operators("Antje")
    write_numbered([1])
    assert "no longer applies" in " ".join(flora("scan", "data").err.split())
    assert query(OPERATORS) == [(None,)]


def test_an_import_is_refused_while_the_lake_is_behind_a_renumbered_source(query):
    write_numbered([0, 1])
    scan()
    write_numbered([0, 1])  # New files with the same videos are no reason to refuse.
    import_operators("Antje", "Beatrix")
    write_numbered([1])
    with pytest.raises(UsageError, match="flora scan"):
        import_operators("Bea")
    Path("scores.csv").write_text("episode_id,score\n0,1")
    with pytest.raises(UsageError, match="flora scan"):
        Flora().import_labels("scores.csv")
    scan()
    import_operators("Bea")
    assert query(OPERATORS) == [("Bea",)]


def test_a_mixture_says_if_imported_episodes_wait_for_their_labels(flora, label_outcome):
    write_numbered([0, 1, 2])
    label_outcome()
    Path("scores.csv").write_text("episode_id,score\n1,5")
    Flora().import_labels("scores.csv")
    write_numbered([1, 2, 3])
    scan()
    Path("scores.csv").write_text("episode_id,score\n2,4")
    Flora().import_labels("scores.csv")
    Path("all.toml").write_text('name = "all"\nunit = "episodes"\nvalidation = 0')
    assert "clips may be missing" in " ".join(flora("mix", "all.toml").err.split())
    assert not label_outcome()
    assert "missing" not in flora("mix", "all.toml").err


def test_a_manifest_from_before_a_renumbering_gives_no_episode_list(names, flora):
    export = "--manifest", "all", "--out"
    assert "mix again" in flora("export", "episodes", *export, "lists", status=1).err
    assert not Path("lists").exists()
    (notice,) = Flora().export("jsonl", manifest="all", out="old.jsonl").notices
    assert "3 episodes" in notice
    Flora().mix("all.toml")
    assert Flora().export("episodes", manifest="all", out="lists").notices == []
    assert Path("lists/data/train.json").read_text() == "[0,1,2]"


def test_a_scan_alone_takes_the_labels_to_their_new_numbers(names, query):
    write_numbered([3, 0])
    scan()
    assert query(KEPT) == [("data/0", TASKS[3]), ("data/1", TASKS[0])]
    assert query("SELECT DISTINCT batch_id FROM episodes") == [("data-00001",)]


def test_an_episode_list_is_refused_before_a_renumbering_is_scanned(names, flora):
    Flora().mix("all.toml")
    write_numbered([2, 3])
    refusal = flora("export", "episodes", "--manifest", "all", "--out", "lists", status=1).err
    assert "wrong episodes" in " ".join(refusal.split())
    assert not Path("lists").exists()


def test_a_forgotten_number_does_not_bar_the_next_episode(label_outcome, query):
    write_numbered([0, 1])
    label_outcome()
    Flora().lake_forget("data/1", yes=True)
    write_numbered([0, 2, 1])
    assert label_outcome() == {"outcome": 1}
    assert not label_outcome()
    assert query(KEPT) == [("data/0", TASKS[0]), ("data/1", TASKS[2])]
    assert files_with("the bee") == []


@pytest.mark.parametrize("kind", ["metadata", "labels"])
def test_a_file_that_was_imported_is_not_believed_about_numbers_that_moved(kind, flora, query):
    def imported(lines, status):
        Path("nightly.csv").write_text("episode_id,score\n" + "\n".join(lines))
        said = flora("import", kind, "nightly.csv", status=status)
        scores = "SELECT coalesce(score, (metadata ->> 'score')::INT) FROM outcomes"
        return [score for (score,) in query(f"{scores} ORDER BY episode_id")], said.out + said.err

    write_numbered([0, 1, 2, 3])
    scan()
    nightly = ["0,1", "1,2", "2,3", "3,4"]
    imported(nightly, 0)
    write_numbered([0, 2, 3, 4])
    scan()
    scores, said = imported(nightly, 3)
    assert scores == [1, 3, 4, None]
    assert imported(["0,1", "1,3", "2,4", "3,4"], 0)[0] == [1, 3, 4, 4], "it has today's numbers"
    named = re.search(r"data/1@\w+", said)[0]
    assert imported(["1,2"], 3)[0] == [1, 3, 4, 4]
    assert imported([f"{named},2"], 0)[0] == [1, 2, 4, 4]


def test_a_trial_follows_a_renumbering(label, server, query):
    write_numbered([0, 1, 2])
    label("data", "--only", "outcome", "--model", "a")
    server.intercept = lambda call: "Score: 1" if call.episode == 2 else None
    label("data", "--only", "outcome", "--model", "b", "--trial", "b")
    write_numbered([2, 0])
    scan()
    assert [row["episode_id"] for row in Flora().diff("b").episodes] == ["data/0"]
    scores = "SELECT episode_id, score FROM outcome_rewards ORDER BY 1"
    assert Flora().sql(scores, trial="b").fetchall() == [("data/0", 1), ("data/1", 5)]
    Flora().lake_use("b")
    assert query(scores) == [("data/0", 1), ("data/1", 5)]


def test_a_new_episode_inherits_nothing_from_a_forgotten_one_of_its_name(label_outcome, query):
    write_numbered([0])
    label_outcome()
    ((before,),) = query("SELECT recording_id FROM episodes")
    Flora().lake_forget("data/0", yes=True)
    write_numbered([1])
    label_outcome()
    assert query("SELECT recording_id FROM episodes") not in ([], [(before,)])


def test_a_trial_right_after_a_renumbering_moves_the_current_labels_too(label, query):
    write_numbered([0, 1, 2])
    label("data", "--only", "outcome", "--model", "a")
    write_numbered([0, 2])
    label("data", "--only", "outcome", "--model", "b", "--trial", "b")
    assert Flora().diff("b").labels[0]["episodes"] == 2
    assert query(KEPT) == [("data/0", TASKS[0]), ("data/1", TASKS[2])]


def test_forgetting_an_id_is_refused_before_a_renumbering_is_scanned(flora):
    write_numbered([0, 1, 2])
    scan()
    write_numbered([1, 2])
    assert "flora scan" in " ".join(
        flora("lake", "forget", "data/1", "--yes", status=2).err.split()
    )


def test_a_forgotten_episodes_values_do_not_return_with_a_wider_file(query):
    write_numbered([0, 1, 2])
    scan()
    Path("who.csv").write_text("episode_id,operator\n1,Beatrix")
    Flora().import_metadata("who.csv")
    Flora().lake_forget("data/1", yes=True)
    write_numbered([0, 2])
    scan()
    Path("who.csv").write_text("episode_id,operator,site\n1,Beatrix,north")
    assert Flora().import_metadata("who.csv").outdated == ["1"]
    assert files_with("Beatrix") == []


def test_why_follows_an_episode_to_its_new_number(label_outcome):
    write_numbered([0, 1])
    label_outcome(postprocess=True)
    Path("bee.toml").write_text('name = "bee"\nunit = "episodes"\nwhere = "task LIKE \'%bee%\'"')
    Flora().mix("bee.toml")
    write_numbered([1, 0, 2])
    scan()
    assert [Flora().why(f"data/{n}")[0]["is_in"] for n in range(3)] == [True, False, False]


def test_references_saved_before_a_renumbering_are_not_scored(label_outcome, flora):
    write_numbered([0, 1, 2])
    label_outcome()
    Path("scores.csv").write_text("episode_id,score\ndata/0,5\ndata/1,1")
    Path("first.csv").write_text("episode_id,score\ndata/0,5")
    flora("eval", "outcome", "--references", "scores.csv")
    write_numbered([0, 2])
    label_outcome()
    refusal = flora("eval", "outcome", "--references", "scores.csv", status=2).err
    assert "data/1 has become another video" in refusal
    flora("eval", "outcome", "--references", "first.csv")
    with pytest.raises(UsageError, match="data/1 has become another video"):
        gather_references(Flora().lake, "rewarder", ["scores.csv"])
    assert gather_references("no-lake", "rewarder", ["scores.csv"])["outcome"]
    Path("scores.csv").write_text("episode_id,score\ndata/0,5\ndata/1,4")
    flora("eval", "outcome", "--references", "scores.csv")
