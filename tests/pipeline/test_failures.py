"""A fault is a row with a reason, and costs only its own rows."""

from pathlib import Path

import pytest

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.opening import open_lake
from flora_assets.inference.context import RunContext
from flora_assets.pipeline.label import run_steps
from tests.support.painted import write_episode
from tests.support.server import completion, error


@pytest.fixture(autouse=True)
def _two_episodes():
    write_episode("data", 0, 3)
    write_episode("data", 1, 3)


def test_a_broken_episode_costs_only_its_own_rows(server, flora, query):
    Path("data/ep0.mp4").write_bytes(b"not a video")
    run = flora("label", "--no-postprocess", "data", "--server", server.url, status=3)
    assert "data/ep0.mp4" in run.out
    assert query("SELECT status FROM episodes ORDER BY episode_id") == [("unreadable",), ("ok",)]
    assert query("SELECT DISTINCT episode_id, status FROM label_status") == [("data/ep1", "ok")]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("segments", "start_s FROM segments"),
        ("captions", "caption FROM captions"),
        ("outcome", "score FROM outcome_rewards"),
        ("dense", "quality FROM dense_rewards"),
        ("rubric", "total FROM rubric_rewards"),
    ],
)
@pytest.mark.quick
def test_a_bad_answer_is_retried_then_stored_as_a_failure(
    server, flora, query, rubric, kind, value
):
    server.intercept = lambda call: "no\nidea" if (call.kind, call.episode) == (kind, 0) else None
    flora("label", "--no-postprocess", "data", "--rubric", rubric, "--server", server.url, status=3)
    tries = [call.body for call in server.calls if (call.kind, call.episode) == (kind, 0)]
    assert [(t["temperature"], t["seed"]) for t in tries] == [(0, 1), (0.3, 2), (0.6, 3)]
    failed, labeled = query(f"SELECT status, raw_answer, {value} ORDER BY episode_id")
    assert failed == ("parse_failed", "no\nidea", None)
    assert labeled[0] == "ok"
    assert labeled[2] is not None
    assert query("SELECT count(*) FROM failures") == [(1,)]


def test_a_failure_stays_until_it_is_retried_on_request(server, label, query):
    server.intercept = lambda call: "?" if (call.kind, call.episode) == ("segments", 0) else None
    label("data", status=3)
    server.intercept = lambda call: None
    assert label("data", status=3) == {}
    assert label("data", "--retry-failed") == {"segments": 1, "captions": 1}
    assert query("SELECT count(*) FROM captions WHERE status = 'ok'") == [(2,)]
    assert query("SELECT max(attempt) FROM model_calls") == [(4,)]


def test_a_cut_off_answer_is_retried(server, label, query):
    server.intercept = lambda call: (
        completion(call, "Score: 1", "length") if call.body["seed"] == 1 else None
    )
    assert label("data", "--only", "outcome") == {"outcome": 4}
    assert query("SELECT DISTINCT score FROM outcome_rewards") == [(5,)]


def test_one_refused_request_costs_only_its_own_row(server, label, query):
    refusal = error(400, "The prompt is longer than the maximum context length.")
    server.intercept = lambda call: refusal if call.episode == 0 else None
    assert label("data", "--only", "outcome", status=3) == {"outcome": 2}
    assert query("SELECT status FROM outcome_rewards ORDER BY episode_id") == [
        ("refused",),
        ("ok",),
    ]


def test_rewards_need_a_task_and_the_rest_does_not(label, query, rubric):
    Path("data/ep0.txt").unlink()
    label("data", "--rubric", rubric)
    statuses = dict(query("SELECT step, status FROM label_status WHERE episode_id = 'data/ep0'"))
    rewards = dict.fromkeys(["outcome", "dense", "rubric:cup-on-tray"], "no_task")
    assert statuses == {"segments": "ok", "captions": "ok", **rewards}
    label("data", "--rubric", rubric, "--task", "Given.")
    assert query("SELECT DISTINCT status FROM label_status") == [("ok",)]
    assert label("data", "--rubric", rubric) == {}
    assert query("SELECT task FROM episodes ORDER BY 1") == [("Given.",), ("Tidy the table.",)]


def test_a_video_that_changes_after_it_was_read_is_not_labeled_as_the_old_one(server, label):
    label("data", "--only", "segments")
    write_episode("data", 0, 4)
    batch = Batch.load(open_lake("flora-lake"), "data-00001")
    (written,) = run_steps(batch, {"outcome": None}, RunContext())
    assert [row["status"] for row in written.rows] == ["source_changed", "ok"]
    assert [call.episode for call in server.calls] == [1]
