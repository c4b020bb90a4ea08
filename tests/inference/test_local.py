"""The real tiny model, in this process."""

from pathlib import Path

import pytest

from flora_assets import Flora
from flora_assets.core.notices import TINY_MODEL
from flora_assets.demo.take import FAULTS
from tests.support.painted import write_episode


@pytest.mark.slow
def test_the_demo_writes_all_five_labels_with_the_tiny_model(flora, query):
    Path("flora.toml").write_text('preset = "tiny"\n[models]\nmax_frames = 4\nmax_pixels = 16384')
    run = flora("demo", "--episodes", 2)
    assert "only prove the installation" in run.err
    assert query("SELECT DISTINCT model, status FROM model_calls") == [(TINY_MODEL, "ok")]
    assert query("SELECT step FROM active_versions WHERE model NOT NULL ORDER BY 1") == [
        (step,) for step in ("captions", "dense", "outcome", "rubric:blocks-on-tray", "segments")
    ]
    assert "No (actions_against_grips)" in run.out
    assert query("FROM stored_acceptances") == []
    ((probabilities,),) = query("SELECT probabilities FROM outcome_rewards WHERE model NOT NULL")
    assert sum(probabilities) == pytest.approx(1)
    assert 0 < min(probabilities) < max(probabilities) < 1
    for command in (["status"], ["sql", "timeline"], ["sql", "rewards", "--format", "json"]):
        assert "only prove the installation" in flora(*command).err


def test_a_model_that_cannot_be_loaded_stops_the_run(flora, query):
    write_episode("data", 0, 1)
    run = flora("label", "--no-postprocess", "data", "--model", "nobody/nothing", status=1)
    assert "Cannot load nobody/nothing" in run.err
    assert query("FROM failures") == []


def test_the_tiny_model_never_displaces_another_models_labels(server, flora, label, query):
    write_episode("data", 0, 2)
    label("data", "--model", "real")
    write_episode("data", 1, 2)
    assert "not the tiny one" in flora("label", "--no-postprocess", "data", "--preset", "tiny").out
    assert query("SELECT model, count(*) FROM outcome_rewards GROUP BY 1") == [("real", 2)]


@pytest.mark.slow
def test_the_demo_finds_its_faults_and_labels_the_rest_from_five_episodes(query):
    result = Flora().demo(episodes=13)
    assert result.against_truth["episodes"] >= 2
    assert result.against_truth["boundaries"] >= 0.9
    assert (result.training_set / "mixture.json").exists()
    assert query("FROM model_calls") == []
    worst = result.scan.worst
    found = {int(row["episode_id"].partition("/")[2]): " ".join(row["reasons"]) for row in worst}
    words = {3: "idle", 5: "black", 6: "dead", 8: "frozen", 10: "never moves", 11: "a copy"}
    assert set(found) == set(words) == set(FAULTS)
    assert all(word in found[number] for number, word in words.items())
