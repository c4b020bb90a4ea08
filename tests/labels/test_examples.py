"""Labels from examples, with the real encoder."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from flora_assets import Flora
from flora_assets.labels.examples import encoder
from flora_assets.labels.examples.steps import Step, accuracy
from flora_assets.lake.store import Lake
from flora_assets.resources.instance import open_instance
from tests.support.painted import Mark, paint
from tests.support.takes import (
    CARRY,
    FPS,
    LEAVE,
    REACH,
    STEPS,
    take,
    write_marks,
    write_take,
    write_takes,
)
from tests.support.ticks import evaluate, launch

pytestmark = pytest.mark.slow

ACTIONS = (
    "SELECT episode_id, caption, start_s, end_s FROM clips WHERE origin = 'examples' ORDER BY 3"
)
UNSURE = "SELECT episode_id, error FROM segments WHERE status = 'unsure'"


@pytest.fixture
def found(query):
    def by_episode():
        steps = {}
        for id_, *step in query(ACTIONS):
            steps.setdefault(id_, []).append(Step(*step))
        return steps

    return by_episode


@pytest.fixture
def marked(flora):
    """Three marked takes and two others."""
    truth = write_takes(range(5))
    flora("scan", "data")
    flora("import", "labels", write_marks(dict(list(truth.items())[:3])))
    return truth


def test_five_takes_label_the_rest_and_odd_ones_are_unsure(flora, found, query, monkeypatch):
    examples, truth = write_takes(range(5)), write_takes(range(5, 9))
    regrasp = write_takes([9], regrasps=True)
    pictures, _ = take(10)
    write_take("half", pictures[: len(pictures) // 2])
    write_take("backwards", pictures[::-1])
    write_take("other", [paint(Mark(0, frame)) for frame in range(50)])
    flora("scan", "data")
    flora("import", "labels", write_marks(examples))
    out = flora("label", "data", "--from-examples").out
    assert "5 examples; with one left out" in out
    assert "by merely stretching" in out
    assert "skipped outcome, since it has 0 marked as a success" in out
    assert "skipped dense" in out

    steps, true = found(), [[Step(*step) for step in own] for own in truth.values()]
    assert set(steps) == {*truth, *regrasp}
    assert accuracy(true, [steps[id_] for id_ in truth], [t[-1].end_s for t in true]).time > 0.9
    assert [step.name for step in steps["data/9"]] == [REACH, CARRY, REACH, CARRY, LEAVE]
    reasons = dict(query(UNSURE))
    assert "only the start" in reasons["data/half"]
    assert "backwards" in reasons["data/backwards"]
    assert "is unlike the examples" in reasons["data/other"]
    assert query("FROM failures") == query("FROM holds") == []
    flagged = query("SELECT episode_id FROM scans WHERE reasons::TEXT LIKE '%unlike the rest%'")
    assert {"data/other"} <= {id_ for (id_,) in flagged} <= set(reasons)
    status = flora("status").out
    assert "Stale" not in status
    assert "Unsure: data, segments: 3 episodes" in status
    Path("all.toml").write_text('name = "all"\nunit = "episodes"')
    flora("mix", "all.toml")
    assert query("SELECT count(DISTINCT episode_id) FROM training_manifests") == [(13,)]
    assert "It needs dense labels" in flora("mix", "pretraining", status=1).err

    similar = Flora().similar("data/5", top=20)
    assert [len(similar), similar[-1]["episode_id"]] == [12, "data/other"]
    _, start_s, end_s = truth["data/5"][2]
    best = Flora().similar("data/5", start=start_s, end=end_s)[0]
    assert best["start_s"] >= (examples | truth | regrasp)[best["episode_id"]][-1][1] - 0.6

    monkeypatch.setattr(encoder.Encoder, "embed", None)  # Nothing may be decoded again.
    flora("import", "labels", write_marks(regrasp))
    assert "the examples changed" in flora("status").out
    assert "6 examples" in flora("label", "data").out
    flora("lake", "forget", "data/other", "--yes")
    assert query("SELECT count(*) FROM stored_embeddings") == [(12,)]


def test_a_step_far_longer_than_any_examples_is_unsure(marked, flora, query):
    pictures, steps = take(10)
    start, end = (round(time_s * FPS) for time_s in steps[1][1:])
    slow = np.repeat(pictures[start:end], 8, axis=0)
    write_take("stuck", [*pictures[:start], *slow, *pictures[end:]])
    flora("label", "data", "--from-examples")
    assert "one of its steps would last" in dict(query(UNSURE))["data/stuck"]


def test_a_caption_that_is_not_among_the_steps_is_named(marked, flora):
    Path("flora.toml").write_text(f'[[sources]]\npath = "data"\nsteps = {[REACH, "cary", LEAVE]}')
    out = " ".join(flora("label", "--from-examples").out.split())
    assert "left out the steps of 3 examples" in out
    assert f"such as {CARRY!r}" in out


def test_outcomes_need_successes_and_failures(flora, query):
    good, bad = write_takes(range(6)), write_takes(range(6, 12), drops=True)
    scores = dict.fromkeys(list(good)[:3], 5) | dict.fromkeys(list(bad)[:3], 2)
    flora("scan", "data")
    flora("import", "labels", write_marks({}, scores))
    out = flora("label", "data", "--from-examples").out
    assert "0 examples with actions: it needs 3 more" in out
    given = dict(query("SELECT episode_id, score FROM outcomes WHERE origin = 'examples'"))
    assert given == dict.fromkeys(list(good)[3:], 5) | dict.fromkeys(list(bad)[3:], 2)


def test_with_no_model_and_no_examples_it_only_scans(flora, query):
    write_takes([0])
    out = flora("label", "data").out
    assert "mark the steps of five episodes" in out
    assert "--server URL" in out
    assert query("SELECT DISTINCT step FROM active_versions WHERE model NOT NULL") == []
    assert query("SELECT count(*) FROM scans") == [(1,)]


def test_a_server_gets_only_the_unsure(marked, server, label, flora, query):
    server.looks = False
    write_take("backwards", take(10)[0][::-1])
    assert label("data", "--from-examples").keys() == {"segments", "captions"}
    assert query("SELECT DISTINCT episode_id FROM model_calls WHERE kind != 'preflight'") == [
        ("data/backwards",)
    ]
    origins = "SELECT DISTINCT episode_id, origin FROM captions WHERE origin != 'import' ORDER BY 1"
    expected = [("data/3", "examples"), ("data/4", "examples"), ("data/backwards", "model")]
    assert query(origins) == expected
    flora("label", "data", "--from-examples")
    assert (query(origins), server.calls) == (expected, []), "paid labels are not dropped"


def test_a_pilot_held_to_the_steps_teaches_the_rest(server, label, flora, query):
    def answer(call):
        if call.kind == "captions":
            assert call.text.endswith("\n".join([*STEPS, "none of these"]))
            return "None of these." if "AFTER," not in call.text else "Reach"
        spans = ({"s": s, "e": e, "lo": False, "ro": False} for s, e in ((40, 65), (65, 75)))
        return json.dumps({"segments": list(spans)})

    server.looks, server.intercept = False, answer
    write_takes(range(5))
    Path("flora.toml").write_text(f'[[sources]]\npath = "data"\nsteps = {list(STEPS)}')
    label("--only", "captions", "--limit", 3, postprocess=True)
    rows = query("SELECT caption, status, count(*) FROM captions GROUP BY ALL ORDER BY 1")
    assert rows == [(REACH, "ok", 3), (None, "no_step", 3)]
    assert query("FROM failures") == query("FROM holds") == []
    assert "0 examples" in flora("label", "--from-examples").out
    assert "3 examples" in flora("label", "--pilot-examples").out
    assert server.calls == []
    assert query("SELECT count(DISTINCT episode_id) FROM segments WHERE origin = 'model'") == [(3,)]


def test_exports_give_each_frame_its_step_and_progress(marked, flora):
    Path("all.toml").write_text('name = "all"\nunit = "episodes"\nvalidation = 0')
    flora("label", "data", "--from-examples")
    flora("mix", "all.toml")
    flora("export", "trainset", "--manifest", "all", "--out", "set")
    rows = pl.read_parquet("set/*/data/*/*.parquet").filter(episode_index=0)
    assert rows["flora.step"].unique(maintain_order=True).to_list() == [0, 1, 2]
    lengths = np.array([[end - start for _, start, end in own] for own in marked.values()])
    shares = (lengths / lengths.sum(axis=1, keepdims=True)).mean(axis=0)
    firsts = rows.group_by("flora.step", maintain_order=True).first()
    assert firsts["flora.progress"].to_list() == pytest.approx([0, *shares.cumsum()[:2]], abs=0.06)
    assert firsts["flora.step_progress"].max() < 0.1
    assert rows["flora.progress"].is_sorted()
    assert "| 1 | carry the block |" in Path("set/README.md").read_text()


@pytest.mark.whole_run
def test_the_daemon_and_trials_label_from_examples_too(marked, flora, found, query):
    flora("label", "data", "--from-examples", "--trial", "few")
    assert found() == {}
    flora("lake", "use", "few")
    assert set(found()) == {"data/3", "data/4"}
    watch = "[watch]\nsettle_s = 0\nmax_wait_s = 0"
    Path("flora.toml").write_text(
        f'[[sources]]\npath = "data"\n[examples]\nenabled = true\n{watch}'
    )
    write_takes([5])
    with open_instance(Lake("flora-lake")) as instance:
        (request,) = evaluate(instance, "new_episodes").run_requests
        result = launch(instance, "label_batch", request)
    assert result.asset_materializations_for_node("embeddings")[0].metadata["episodes"].value == 1
    assert query("SELECT DISTINCT origin FROM captions WHERE episode_id = 'data/5'") == [
        ("examples",)
    ]


@pytest.mark.parametrize("name", ["nobody/nothing", "."])
def test_an_encoder_that_cannot_be_loaded_is_named(marked, flora, name):
    Path("flora.toml").write_text(f'[examples]\nencoder = "{name}"')
    assert "Cannot load the encoder" in flora("label", "data", "--from-examples", status=1).err
