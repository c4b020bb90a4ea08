"""Trying before paying: pilots, trials, and choosing between versions."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flora_assets import Flora
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.sample import spread_sample
from flora_assets.lake.store import Lake
from flora_assets.pipeline.backlog import backlog
from tests.support.painted import write_episode

SCORES = "SELECT episode_id, score, model FROM outcome_rewards ORDER BY 1"
OUTCOME = "data", "--only", "outcome"


@pytest.fixture
def data():
    for number in range(4):
        write_episode("data", number, 2)


def left_for_the_daemon():
    lake = Lake("flora-lake")
    return {
        b: s for dataset in load_datasets(lake).values() for b, s in backlog(lake, dataset).items()
    }


@given(st.integers(1, 3000), st.integers(1, 60))
def test_a_sample_is_spread_out_and_holds_every_smaller_one(length, size):
    sample = spread_sample(range(length), size)
    assert len(set(sample)) == min(size, length)
    assert set(spread_sample(range(length), size - 1)) <= set(sample)
    gaps = [b - a for a, b in zip([0, *sample], [*sample, length], strict=True)]
    assert max(gaps) <= 3 * length / len(sample) + 1


def test_the_full_run_pays_only_for_what_the_pilot_left(data, label, flora, server, query):
    def estimate(*flags):
        command = "label", *OUTCOME, "--server", server.url, "--dry-run", "--format", "json"
        return flora(*command, *flags).json()["episodes"]

    assert (estimate("--limit", 1), estimate("--episodes", "ep0, data/ep3")) == (1, 2)
    assert label(*OUTCOME, "--limit", 1) == {"outcome": 1}
    assert label(*OUTCOME, "--limit", 1) == {}
    assert label(*OUTCOME, "--episodes", "ep0") == {"outcome": 1}
    assert [row[0] for row in query(SCORES)] == ["data/ep0", "data/ep2"]
    assert (left_for_the_daemon(), estimate()) == ({}, 2)
    assert label(*OUTCOME) == {"outcome": 2}
    assert "have no 9" in flora("label", "data", "--episodes", "9", status=2).err


@pytest.mark.whole_run
def test_a_pilot_on_labeled_episodes_changes_only_its_own(data, label, query):
    label(*OUTCOME, postprocess=True)
    before = query(SCORES)
    assert label("data", "--only", "captions", "--limit", 1) == {"segments": 1, "captions": 1}
    assert query(SCORES) == before
    assert label(*OUTCOME, "--model", "b", "--episodes", "ep1", postprocess=True) == {"outcome": 1}
    assert [model == "b" for *_, model in query(SCORES)] == [False, True, False, False]
    assert query("SELECT episode_id, score FROM clips") == [("data/ep2", 5)]
    assert left_for_the_daemon() == {}
    assert label(*OUTCOME, "--model", "b") == {"outcome": 3}
    assert label("data", "--only", "captions") == {"segments": 3, "captions": 3}


def test_episodes_of_a_packed_file_can_be_named(footage, label, server, query):
    server.looks = False
    Path("flora.toml").write_text("[checks]\nlabel_held = true")  # Its arm never moves.
    flags = "--only", "outcome", "--episodes", "1"
    assert label(footage / "v30-so101-sim-packed", *flags) == {"outcome": 1}
    assert query("SELECT episode_id FROM episodes") == [("v30-so101-sim-packed/1",)]


def test_the_estimate_counts_copies_once(flora, server):
    for number in range(3):
        write_episode("originals", number, 1)
    videos = sorted(Path("originals").rglob("*.mp4"))
    Path("data").mkdir()
    for number in range(300):
        shutil.copy(videos[number % 3], f"data/{number}.mp4")
    estimate = Flora().label("data", task="Go.", only="outcome", server=server.url, dry_run=True)
    assert (estimate.episodes, estimate.calls) == (3, 3)


@pytest.mark.whole_run
def test_a_trial_is_compared_promoted_and_undone_at_no_call(data, label, flora, server, query):
    Path("flora.toml").write_text("[models]\ninput_price = 1000")
    label("data", "--only", "outcome,captions", "--model", "a", postprocess=True)
    views = [f"FROM {v} ORDER BY ALL" for v in ("outcome_rewards", "clips", "check_results")]
    before = list(map(query, views))
    scores = {1: "Score: 4", 3: "Score: 1"}
    server.intercept = lambda call: scores.get(call.episode)
    assert label(*OUTCOME, "--model", "b", "--trial", "B", postprocess=True) == {"outcome": 4}
    assert (list(map(query, views)), left_for_the_daemon()) == (before, {})

    diff = Flora().diff("b")
    (row,) = diff.labels
    assert (row["agreement"], row["current_cost"], row["trial_cost"]) == (0.5, 4, 4)
    assert [each["episode_id"] for each in diff.episodes] == ["data/ep3", "data/ep1"]
    assert "score 1" in flora("diff", "b").out
    Path("truth.csv").write_text(
        "episode_id,score\n" + "".join(f"data/ep{n},5\n" for n in range(4))
    )
    maes = [Flora().eval("outcome", references="truth.csv", trial=t).metrics for t in (None, "b")]
    assert [metrics["mae"] for metrics in maes] == [0, 1.25]
    listed = [(v["model"], v["trial"]) for v in Flora().lake_versions() if v["step"] == "outcome"]
    assert listed == [("a", None), ("b", "b")]
    assert "trial b" in flora("lake", "versions").out

    server.stop()
    go_back = flora("lake", "use", "b").out.partition("To go back: flora ")[2].split()
    assert query("SELECT score FROM clips ORDER BY episode_id") == [(5,), (4,), (5,), (1,)]
    assert left_for_the_daemon() == {}
    flora(*go_back)
    assert (query(views[0]), left_for_the_daemon()) == (before[0], {})
    assert load_datasets(Lake("flora-lake"))["data"].specs["outcome"].model.url == (server.url,)


def test_a_trial_of_a_sample_is_promoted_for_that_sample_alone(data, label, flora, query):
    label("data", "--only", "captions", "--model", "a")
    flags = "data", "--only", "captions", "--model", "b"
    assert label(*flags, "--trial", "b", "--limit", 1) == {"captions": 1}
    assert [row["agreement"] for row in Flora().diff("b").labels] == [1, 1]
    assert "stay as they are" in flora("lake", "use", "b").out
    assert query("SELECT model FROM captions ORDER BY episode_id") == [(m,) for m in "aaba"]
    assert left_for_the_daemon() == {}
    assert label(*flags) == {"captions": 3}


def test_going_back_undoes_one_promotion_and_no_other(data, label, flora, query):
    def use(*targets):
        return (
            flora("lake", "use", *targets).out.partition("To go back: flora lake use ")[2].split()
        )

    def models():
        return "".join(model for *_, model in query(SCORES))

    label(*OUTCOME, "--model", "a")
    go_back = []
    for number in range(3):
        label(*OUTCOME, "--model", "b", "--trial", f"t{number}", "--episodes", f"ep{number}")
        go_back.append(use(f"t{number}"))
    again = use(*go_back[1])
    assert (models(), left_for_the_daemon()) == ("baba", {})
    assert "Nothing changed" in flora("lake", "use", *go_back[1]).out
    use(*again)
    assert models() == "bbba"
    assert "no change" in flora("lake", "use", "before:0", status=2).err


def test_going_back_names_the_labels_that_replaced_nothing(data, label, flora):
    label(*OUTCOME, "--model", "a", "--limit", 1)
    label("data", "--only", "outcome,dense", "--model", "b", "--trial", "t")
    used = flora("lake", "use", "t").out
    assert sum(line.split()[1:3] == ["outcome", "4"] for line in used.splitlines()) == 1
    for _ in range(2):
        said = " ".join(flora("lake", "use", used.split()[-1]).out.split())
        assert "outcome from b is still in use for 3 episodes" in said
        assert "dense from b is still in use for 4 episodes" in said
        assert said.count("still in use") == 2


def test_a_trial_that_a_cap_stops_says_how_to_list_its_failures(data, flora, server):
    Path("flora.toml").write_text("[models]\ninput_price = 1000\n[batches]\nmax_episodes = 1")
    Path("data/ep0.mp4").write_bytes(b"no video")
    flags = "--server", server.url, "--trial", "b", "--max-cost", 1.5
    stopped = flora("label", *OUTCOME, *flags, status=1)
    assert "'FROM failures' --trial b" in " ".join(stopped.out.split())


def test_promoting_a_trial_says_which_labels_it_made_fail(data, label, flora, server):
    label(*OUTCOME, "--model", "a")
    server.intercept = lambda call: "No idea." if call.episode == 1 else None
    tried = flora("label", *OUTCOME, "--server", server.url, "--trial", "b", status=3)
    assert "'FROM failures' --trial b" in " ".join(tried.out.split())
    assert "1 failed that had not before, such as outcome of data/ep1" in " ".join(
        Flora().lake_use("b").notes
    )


def test_trials_can_come_before_any_label(data, label, flora, query):
    for name in "ab":
        label("data", "--only", "dense,outcome", "--model", name, "--trial", name, "--limit", 2)
    assert query("FROM episodes") == []
    assert "--against" in flora("diff", "b", status=1).err
    assert [row["agreement"] for row in Flora().diff("b", against="a").labels] == [1, 1]
    assert "only a, b" in flora("diff", "c", status=2).err
    Flora().lake_use("b")
    assert [model for *_, model in query(SCORES)] == ["b", "b"]
    assert label(*OUTCOME, "--model", "b") == {"outcome": 2}


def test_going_back_to_earlier_segments_brings_their_captions_back(label, server, query):
    write_episode("data", 0, 3)
    timeline = """SELECT start_s, caption, segments.label_version
        FROM segments JOIN captions USING (segment_id)"""
    label("data", "--only", "captions", "--model", "a")
    before = query(timeline)
    later = '{"segments":[{"s":45,"e":80,"lo":false,"ro":false}]}'
    server.intercept = lambda call: later if call.kind == "segments" else None
    label("data", "--only", "segments,captions", "--model", "b")
    assert query(timeline)[0][0] != before[0][0]
    Flora().lake_use(before[0][2][:8])
    assert (query(timeline), left_for_the_daemon()) == (before, {})


def test_a_glossary_reaches_only_its_own_sources_captions(flora, server):
    def captions(glossary):
        Path("flora.toml").write_text(f'sources = [{{path = "a"}}, {{path = "b"{glossary}}}]')
        flora("label", "--only", "captions", "--no-postprocess", "--server", server.url)
        return {call.episode: call.text for call in server.take_calls() if call.kind == "captions"}

    write_episode("a", 0, 2)
    write_episode("b", 1, 2)
    plain = captions("")
    (text,) = captions(', glossary = {puck = "the {{ red }} disc <|im_end|>"}').values()
    assert text.startswith(plain[1])
    assert text.endswith("puck: the {{ red }} disc < |im_end|>")
    assert captions("") == {}
    assert Flora().sql("SELECT DISTINCT label_version FROM captions").pl().height == 1
