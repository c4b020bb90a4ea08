"""Checks through the commands: what they hold, and what releases it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import dagster as dg
import numpy as np
import pytest

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.opening import create_lake
from flora_assets.definitions import defs
from flora_assets.labels.registry import LABELS
from flora_assets.lake.store import Lake
from flora_assets.pipeline.checks import check_batch
from flora_assets.resources.flora import FloraResource
from flora_assets.resources.instance import open_instance
from flora_assets.sensors.alerts import failed_runs
from tests.support.painted import Mark, paint, write_episode, write_frames
from tests.support.server import error

pytestmark = pytest.mark.whole_run

SMALL = 'labels = "outcome"\n[checks]\ndrift_min_episodes = 10\n'


@pytest.fixture
def held(query):
    return lambda: query("SELECT episode_id, check_name, scope FROM holds ORDER BY ALL")


@pytest.fixture
def drift(query):
    sql = (
        "SELECT status FROM check_results WHERE (asset, check_name) = ('outcome_rewards', 'drift')"
    )
    return lambda: [status for (status,) in query(f"{sql} ORDER BY batch_id")]


@pytest.fixture
def webhook(monkeypatch):
    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    posts = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("FLORA_WEBHOOK_URL", f"http://127.0.0.1:{http.server_port}/secret")
        yield posts
        http.shutdown()


def add_episodes(numbers):
    for number in numbers:
        write_episode("data", number, 0.4)


@pytest.mark.slow
def test_a_frozen_or_black_camera_is_held(server, flora, query, held, webhook):
    server.looks = False
    noise = np.random.default_rng(0).integers(0, 12, (30, 96, 128, 3), np.uint8)
    moving = [paint(Mark(0, frame)) for frame in range(30)]
    write_frames("data/<frozen>.mp4", [moving[0]] * 30, codec="libsvtav1")
    write_frames("data/goes black.mp4", [*moving[:15], *noise[:15]])
    write_frames("data/sound/cam_high.mp4", moving)
    write_frames("data/sound/cam_left_wrist.mp4", noise)
    run = flora("label", "data", "--task", "Tidy.", "--server", server.url)
    assert "main_camera holds 2 episodes" in run.out
    assert "other_cameras warns" in run.out
    assert query("SELECT count(*) FROM outcome_rewards WHERE status = 'ok'") == [(1,)]
    assert [episode_id for episode_id, *_ in held()] == ["data/<frozen>", "data/goes black"]
    (post,) = webhook
    assert [check["level"] for check in post["checks"]] == ["error", "warn"]
    assert "data/&lt;frozen&gt;" in post["text"]

    assert "1 episode released, 1 still held" in flora("accept", "data/goes black").out
    assert "No failed check holds" in flora("accept", "data/sound", status=2).err
    flora("check", status=3)
    Path("flora.toml").write_text('[checks]\nwarn = "Main_Camera"\nskip = "other_cameras"')
    flora("check")
    Path("flora.toml").unlink()
    flora("check")
    assert held() == []


@pytest.mark.slow
def test_drift_holds_a_batch_until_it_is_accepted(server, flora, label, held, drift):
    Path("flora.toml").write_text(f"{SMALL}[batches]\nmax_episodes = 12")
    server.intercept = lambda call: "Score: 1" if call.episode >= 24 else None
    add_episodes(range(24))
    label("data", postprocess=True)
    add_episodes(range(24, 48))
    label("data", postprocess=True)
    with open_instance(Lake("flora-lake")) as instance:
        jobs = [run.job_name for run in reversed(instance.get_runs())]
    assert jobs[-5:-1] == ["label_batch"] * 2 + ["finish_batch"] * 2, "no server waits for a check"
    assert drift() == ["too_little_data", "passed", "failed", "failed"]
    assert len(held()) == 24
    assert "accept data-00003" in flora("accept", "data/ep24", status=2).err
    flora("accept", "data-00003", "--check", "drift", "--reason", "a harder task")
    assert len(held()) == 12
    with open_instance(Lake("flora-lake")) as instance:
        key = dg.AssetCheckKey(dg.AssetKey("outcome_rewards"), "drift")
        records = instance.event_log_storage.get_asset_check_execution_history(key, limit=2)
    latest, result = (record.evaluation for record in records)
    assert (latest.passed, "data-00004" in latest.description) == (False, True), "it is still held"
    assert result.passed
    assert "a harder task" in result.description
    assert "went from 100% to 0%" in result.metadata["finding"].value
    shown = result.metadata["distributions"].records[0].data
    assert shown == {"category": "score 1", "batch": f"{'█' * 20} 100%", "baseline": " 0%"}

    flora("baseline", "data", "data-00004")
    flora("check", status=3)
    assert drift() == ["failed", "failed", "passed", "too_little_data"]
    flora("baseline", "data", "data-00009", status=2)


@pytest.mark.slow
def test_a_model_swap_is_drift_and_small_batches_are_pooled(server, flora, label, held, drift):
    Path("flora.toml").write_text(f"{SMALL}[batches]\nmax_episodes = 6")
    server.intercept = lambda call: (
        "Score: 2" if call.body["model"] in ("harsh", "harsher") else None
    )
    add_episodes(range(18))
    label("data", postprocess=True)
    assert drift() == ["too_little_data"] * 3
    label("data", "--model", "harsh", postprocess=True)
    assert drift() == ["too_little_data", "failed", "failed"]
    flora("accept", "data")
    assert held() == []
    server.intercept = lambda call: "Score: 4"
    label("data", "--model", "third", postprocess=True)
    assert held(), "an acceptance is of the labels that someone looked at"


@pytest.mark.slow
def test_drift_fails_on_tables_that_are_empty_or_all_null(label):
    label(write_episode("data", 0, 3), postprocess=True)
    lake = Lake("flora-lake")
    keys = ["recording_id", "batch_id", "label_version", "result_id"]
    for table in (kind.table for kind in LABELS.values() if kind.drift):
        rows = lake.read(table)
        for spoilt in ([], rows.select(keys).to_dicts()):
            lake.replace(table, table.frame(spoilt))
            results = check_batch(Batch.load(lake, "data-00001"))
            statuses = {(r["asset"], r["check_name"]): r["status"] for r in results}
            assert statuses[table.name, "drift"] == "failed"
            lake.replace(table, rows)


def test_a_failed_run_is_announced(server, label, webhook):
    server.intercept = lambda call: error(401, "no key")
    label(write_episode("data", 0, 1), status=1, postprocess=True)
    assert [(post["event"], "no key" in post["text"]) for post in webhook] == [("run_failed", True)]


def test_the_daemon_announces_a_failed_run(webhook):
    with open_instance(create_lake("flora-lake")) as instance:
        instance.add_dynamic_partitions("batches", ["lost-00001"])
        job = defs.resolve_job_def("label_batch")
        run = job.execute_in_process(None, instance, "lost-00001", raise_on_error=False)
        context = dg.build_run_status_sensor_context(
            "failed_runs", run.get_run_failure_event(), instance, run.dagster_run
        )
        failed_runs(context.for_run_failure(), FloraResource())
    assert webhook[0]["batch_id"] == "lost-00001"
    assert "has no batch lost-00001" in webhook[0]["text"]


def test_a_dead_webhook_is_a_warning_that_keeps_its_url_secret(server, flora, monkeypatch):
    monkeypatch.setenv("FLORA_WEBHOOK_URL", "http://127.0.0.1:9/secret")
    server.intercept = lambda call: "nonsense"
    write_episode("data", 0, 1)
    run = flora("label", "data", "--only", "outcome", "--server", server.url, status=3)
    assert "took no alert" in run.err
    assert "secret" not in run.err
