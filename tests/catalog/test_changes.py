"""Imports, promotions and renamings happen in one commit, or not at all."""

import shutil
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest

from flora_assets import Flora
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.opening import open_lake
from flora_assets.catalog.tables import all_tables
from flora_assets.lake import store
from tests.support.painted import write_episode

SCORES = "SELECT score, model FROM outcome_rewards ORDER BY episode_id"


class KilledError(BaseException):
    pass


@pytest.fixture
def killed_at(monkeypatch):
    """Stops the work in a block just before its nth commit. Yields a list of its commits."""

    @contextmanager
    def block(nth):
        commit, made = store.Lake._commit, []

        def commit_or_die(lake, table, *arguments, **options):
            made.append(table.name)
            if len(made) > nth:
                raise KilledError
            commit(lake, table, *arguments, **options)

        with monkeypatch.context() as patch, suppress(KilledError):
            patch.setattr(store.Lake, "_commit", commit_or_die)
            yield made

    return block


@pytest.fixture
def each_kill(killed_at):
    """Yields after killing the work at each of its commits in turn, on a copy of the lake."""

    def kills(work):
        shutil.copytree("flora-lake", "before")
        for nth in count():
            shutil.rmtree("flora-lake")
            shutil.copytree("before", "flora-lake")
            with killed_at(nth) as commits:
                work()
            yield
            if "completions" in commits[:-1]:  # Only postprocessing is left.
                return

    return kills


@pytest.fixture
def two_datasets(label):
    for number, name in enumerate(["a", "b"]):
        write_episode(name, number, 1)
    label("a", "b", "--only", "outcome", "--model", "old", postprocess=True)


def test_a_killed_import_applies_to_both_datasets_or_neither(two_datasets, each_kill, query):
    Path("scores.csv").write_text("episode_id,score\na/ep0,1\nb/ep1,1")
    Path("good.toml").write_text('name = "good"\nunit = "episodes"\nwhere = "score >= 4"')
    seen = []
    for _ in each_kill(lambda: Flora().import_labels("scores.csv")):
        (score,) = {score for score, _ in query(SCORES)}
        Flora().check()
        assert query("SELECT score FROM candidates") == [(score,)] * 2
        seen.append(score)
    assert (seen[0], seen[-1], sorted(seen, reverse=True)) == (5, 1, seen)


def test_an_import_that_was_killed_does_not_come_to_life_later(
    two_datasets, killed_at, label, query
):
    Path("scores.csv").write_text("episode_id,score\na/ep0,1")
    with killed_at(2) as commits:
        Flora().import_labels("scores.csv")
    assert commits == ["outcome_rewards", "imported_labels", "completions"]
    shutil.copy("a/ep0.mp4", "a/copy.mp4")
    shutil.copy("a/ep0.txt", "a/copy.txt")
    label("a", "--only", "outcome", "--model", "old")
    assert query(SCORES) == [(5, "old")] * 3


def test_a_killed_promotion_is_repeated_and_undone_whole(
    two_datasets, each_kill, label, flora, query
):
    def models():
        in_settings = load_datasets(open_lake("flora-lake")).values()
        return {m for _, m in query(SCORES)} | {d.specs["outcome"].model.name for d in in_settings}

    label("a", "b", "--only", "outcome", "--model", "new", "--trial", "t")
    for _ in each_kill(lambda: Flora().lake_use("t")):
        assert models() in ({"old"}, {"new"})
        undo = flora("lake", "use", "t").out.partition("To go back: flora ")[2].split()
        assert models() == {"new"}
        flora(*undo)
        assert (models(), Flora().status().backlog) == ({"old"}, [])


def test_renaming_adds_one_row_and_can_be_repeated(two_datasets, query):
    before = open_lake("flora-lake").versions(all_tables())
    for _ in range(2):
        Flora().lake_rename("a", "c")
    assert open_lake("flora-lake").versions(all_tables()) == before | {
        "datasets": before["datasets"] + 1
    }
    assert query("SELECT episode_id FROM outcome_rewards ORDER BY 1") == [("b/ep1",), ("c/ep0",)]


def test_a_new_dataset_may_take_the_name_that_another_gave_up(two_datasets, label, query):
    Flora().lake_rename("a", "c")
    label(write_episode("elsewhere/a", 2, 1), "--only", "outcome", "--model", "old")
    assert query("SELECT episode_id FROM model_calls WHERE kind = 'outcome' ORDER BY 1") == [
        ("a/ep2",),
        ("b/ep1",),
        ("c/ep0",),
    ]
