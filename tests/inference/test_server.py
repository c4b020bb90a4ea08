"""A failing server fails the run, and never an episode."""

import time
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.painted import write_episode
from tests.support.server import Reply, ScriptedServer, error

KEY = "sk-dummy-0123456789"


@pytest.fixture
def run(server, flora):
    write_episode("data", 0, 1)

    def label(settings="", status=0, urls=()):
        Path("flora.toml").write_text(f"[models]\n{settings}")
        servers = [flag for url in [*urls, server.url] for flag in ("--server", url)]
        return flora(
            "label", "--no-postprocess", "data", "--only", "outcome", *servers, status=status
        )

    return label


def test_passing_faults_are_retried_ever_more_slowly(server, run, query):
    faults = [error(429, "busy"), error(503, "full"), Reply(0), Reply(200, "<html>")]
    server.intercept = lambda call: faults.pop(0) if faults else None
    run()
    waits = [b.at - a.at for a, b in pairwise(server.calls)]
    assert all(wait >= least for wait, least in zip(waits, [0.125, 0.25, 0.5, 1], strict=True))
    assert query("SELECT attempt, status FROM model_calls") == [(1, "ok")]


def test_a_timeout_is_retried(server, run):
    server.intercept = lambda call: time.sleep(3) if len(server.calls) == 1 else None
    run("timeout_s = 2")
    assert len(server.calls) >= 2


def test_retry_after_is_honoured(server, run):
    server.intercept = lambda call: None if server.calls[1:] else error(429, "busy", Retry_After=2)
    run()
    assert server.calls[1].at - server.calls[0].at >= 2


def test_other_urls_take_over(server, run, query, request):
    failing = ScriptedServer()
    request.addfinalizer(failing.stop)
    failing.intercept = lambda call: error(500, "dead engine")
    for number in range(1, 6):
        write_episode("data", number, 1)
    run(urls=[failing.url, "http://127.0.0.1:9/v1"])
    assert failing.calls
    assert len(server.calls) == 6
    assert query("SELECT count(*) FROM outcome_rewards WHERE status = 'ok'") == [(6,)]


def test_a_server_that_stays_down_fails_the_run_which_resumes(server, run, query):
    server.intercept = lambda call: error(500, "dead engine")
    assert "is not answering" in run("patience_s = 0.5", status=1).err
    assert query("FROM outcome_rewards") == []
    server.intercept = lambda call: None
    run()
    assert query("SELECT status FROM outcome_rewards") == [("ok",)]


def test_a_request_that_alone_crashes_the_server_does_not_hold_up_its_batch(server, run, query):
    def crash_on_episode_0(call):
        if isinstance(call.parts, str):
            return "Hi"
        return error(500, "cannot resize") if call.episode == 0 else None

    write_episode("data", 1, 1)
    server.intercept = crash_on_episode_0
    run("patience_s = 0.5", status=3)
    assert query("SELECT status FROM outcome_rewards ORDER BY episode_id") == [
        ("refused",),
        ("ok",),
    ]


@pytest.mark.parametrize(
    ("reply", "remedy"),
    [
        (error(401, f"Incorrect key {KEY}"), "environment variable FLORA_API_KEY"),
        (error(404, "The model does not exist."), "it serves served-model"),
        (error(400, "media_io_kwargs is not allowed"), "--trust-request-mm-kwargs"),
        (error(400, "The prompt is longer than the context."), "--max-model-len"),
    ],
    ids=["key", "model", "flag", "context"],
)
@pytest.mark.whole_run
def test_a_wrong_setup_stops_at_once_with_the_remedy(
    server, run, query, monkeypatch, reply, remedy
):
    monkeypatch.setenv("FLORA_API_KEY", KEY)
    server.intercept = lambda call: reply
    stopped = run(status=1)
    assert remedy in stopped.err
    assert [call.headers["Authorization"] for call in server.calls][:1] == [f"Bearer {KEY}"]
    assert len(server.calls) <= 2  # The second is a greeting, to see whose fault it is.
    assert query("FROM outcome_rewards") == []

    assert KEY not in stopped.out + stopped.err
    assert KEY not in str(query("FROM stored_datasets") + query("FROM model_calls"))
    files = [path for path in Path("flora-lake").rglob("*") if path.is_file()]
    assert any(remedy.encode() in path.read_bytes() for path in files), "Dagster logged nothing"
    assert not any(KEY.encode() in path.read_bytes() for path in files)


def test_an_answer_over_the_limit_is_refused(server, run, query):
    write_episode("data", 1, 1)
    server.intercept = lambda call: Reply(200, "x" * 2**24) if call.episode == 0 else None
    assert "over the limit" in run(status=3).out
