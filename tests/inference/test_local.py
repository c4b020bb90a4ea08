"""The real tiny model, in this process."""

from pathlib import Path

import pytest

from flora_assets.core.notices import TINY_MODEL
from flora_assets.demo.take import FAULTS
from tests.support.painted import write_episode


@pytest.mark.slow
def test_the_demo_writes_all_five_labels_with_the_tiny_model(flora, query):
    Path("flora.toml").write_text('preset = "tiny"\n[models]\nmax_frames = 4\nmax_pixels = 16384')
    run = flora("demo", "--episodes", 2)
    assert "only prove the installation" in run.err
    assert query("SELECT DISTINCT model, status FROM model_calls") == [(TINY_MODEL, "ok")]
    assert query(
        "SELECT step FROM label_status WHERE labels > 0 AND model NOT NULL ORDER BY 1"
    ) == [(step,) for step in ("captions", "dense", "outcome", "rubric:blocks-on-tray", "segments")]
    assert "No (actions_against_grips)" in run.out
    assert query("FROM stored_acceptances") == []
    assert query("SELECT count(*), sum(end_s - start_s) > 10 FROM training_manifests") == [
        (8, True)
    ]
    ((probabilities,),) = query("SELECT probabilities FROM outcome_rewards")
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
def test_the_scan_finds_every_fault_that_the_demo_plants(flora):
    flora("demo", "--draw-only")
    worst = flora("scan", "flora-demo", "--format", "json").json()["worst"]
    found = {int(row["episode_id"].partition("/")[2]): " ".join(row["reasons"]) for row in worst}
    words = {3: "idle", 5: "black", 6: "dead", 8: "frozen", 10: "never moves", 11: "a copy"}
    assert set(found) == set(words) == set(FAULTS)
    assert all(word in found[number] for number, word in words.items())
