import os
import time
from pathlib import Path

import dagster as dg
import pytest

from flora_assets.catalog.opening import create_lake
from flora_assets.definitions import defs
from flora_assets.resources.instance import open_instance
from tests.support.painted import write_episode
from tests.support.server import error
from tests.support.ticks import evaluate, launch

pytestmark = pytest.mark.whole_run

new_episodes, backfill = "new_episodes", "backfill"


@pytest.fixture
def configure(server):
    def write(watch="", more=""):
        Path("flora.toml").write_text(
            f'labels = "outcome"\n[[sources]]\npath = "data"\n[models]\nurl = "{server.url}"\n'
            "input_price = 1000\n[batches]\nmax_episodes = 2\n"
            f"[watch]\nevery_s = 0\n{watch}\n{more}"
        )

    write()
    return write


@pytest.fixture
def instance():
    with open_instance(create_lake("flora-lake")) as instance:
        yield instance


@pytest.fixture
def tick(instance):
    """Evaluates the sensor or the schedule, runs what it asks for, and gives those batches."""

    def run(trigger, **options):
        requests = evaluate(instance, trigger, **options).run_requests
        for request in requests:
            launch(instance, "label_batch", request)
        return [request.partition_key for request in requests]

    return run


def arrive(number, seconds_ago=1000):
    write_episode("data", number, 1)
    os.utime(f"data/ep{number}.mp4", (time.time() - seconds_ago,) * 2)


def test_batches_are_sealed_by_size_or_age_from_settled_episodes(configure, tick, query):
    for number, seconds_ago in enumerate([100, 100, 100, 0]):
        arrive(number, seconds_ago)
    assert tick(new_episodes) == ["data-00001"]
    assert tick(new_episodes) == []
    arrive(2, 400)
    assert tick(new_episodes) == ["data-00002"]
    assert query("SELECT episode_id, batch_id FROM outcome_rewards ORDER BY 1") == [
        ("data/ep0", "data-00001"),
        ("data/ep1", "data-00001"),
        ("data/ep2", "data-00002"),
    ]


def test_the_sensor_leaves_what_the_command_has_labeled(configure, tick, label):
    arrive(0)
    label()
    assert tick(new_episodes) == tick(backfill) == []


def test_the_schedule_finishes_a_failed_run_that_the_sensor_still_waits_on(
    server, configure, tick, query
):
    arrive(0)
    server.intercept = lambda call: error(401, "no key")
    assert tick(new_episodes) == ["data-00001"]
    server.intercept = lambda call: None
    assert tick(new_episodes) == []
    configure("enabled = false")
    assert tick(backfill) == []
    configure()
    assert tick(backfill) == ["data-00001"]
    assert query("SELECT status FROM outcome_rewards") == [("ok",)]
    assert tick(backfill) == []


def test_a_source_that_is_no_longer_watched_is_still_backfilled(server, configure, tick, query):
    arrive(0)
    server.intercept = lambda call: error(401, "no key")
    tick(new_episodes)
    server.intercept = lambda call: None
    config = Path("flora.toml")
    config.write_text(config.read_text().replace('[[sources]]\npath = "data"\n', ""))
    arrive(1)
    assert tick(new_episodes) == []
    assert tick(backfill) == ["data-00001"]
    assert query("SELECT episode_id, status FROM outcome_rewards") == [("data/ep0", "ok")]


def test_stale_labels_are_relabeled_only_by_a_setting(server, configure, tick, query):
    arrive(0)
    tick(new_episodes)
    configure(more="[outcome]\nrationale = true")
    arrive(1)
    assert tick(new_episodes) + tick(backfill) == ["data-00002"]
    assert query("SELECT count(*), count(rationale) FROM outcome_rewards") == [(2, 0)]
    configure("relabel_stale = true", "[outcome]\nrationale = true")
    assert tick(new_episodes) + tick(backfill) == ["data-00001", "data-00002"]
    assert query("SELECT count(*), count(rationale) FROM outcome_rewards") == [(2, 2)]


def test_nothing_resumes_by_itself_what_a_cap_stopped(configure, tick, label):
    for number in range(4):
        arrive(number)
    assert label("--max-cost", 1.5, status=1) == {"outcome": 1}
    assert tick(new_episodes) == tick(backfill) == []


def test_a_launched_run_keeps_to_the_cap(server, configure, tick):
    configure(more="[spending]\nmax_daily_cost = 1.5")
    arrive(0)
    arrive(1)
    tick(new_episodes)
    assert tick(backfill) == [], "what is left would not pay for a call"
    assert len(server.calls) == 1


def test_a_pilot_is_no_order_for_the_rest(configure, tick, flora, server):
    for number in range(4):
        arrive(number)
    flora("label", "--limit", 1, "--no-postprocess")
    assert (tick(new_episodes), tick(backfill), len(server.calls)) == ([], [], 1)
    flora("label", "--no-postprocess")
    arrive(4)
    assert len(tick(new_episodes)) == 1


def test_between_sweeps_only_recent_days_are_listed(configure, tick, query):
    def arrive_on(day, number):
        write_episode(f"data/robot/{day}", number, 1)
        return f"data/robot/{day}/ep{number}"

    configure("settle_s = 0\nmax_wait_s = 0")
    first = arrive_on("2020-01-31", 0)
    assert tick(new_episodes) == ["data-00001"]
    late, new = arrive_on("2020-01-31", 1), arrive_on(time.strftime("%Y-%m-%d"), 2)
    swept_just_now = f"0 {time.time() + 600} {time.time()}"
    assert tick(new_episodes, cursor=swept_just_now) == ["data-00002"]
    assert query("SELECT episode_id FROM outcome_rewards ORDER BY 1") == [(first,), (new,)]
    assert tick(new_episodes) == ["data-00003"]
    assert (late,) in query("SELECT episode_id FROM outcome_rewards")


def test_a_preview_of_any_tick_writes_nothing(configure, instance, server):
    def everything():
        files = (p for p in Path("flora-lake").rglob("*") if "dagster" not in p.parts)
        return sorted(files), instance.get_dynamic_partitions("batches"), server.calls

    arrive(0)
    before = everything()
    assert "1 new episode" in evaluate(instance, new_episodes, is_preview=True).skip_message
    for sensor in ("labeled_batches", "changed_clips", "small_files", "partitions", backfill):
        evaluate(instance, sensor, is_preview=True)
    assert everything() == before


def test_a_source_that_has_vanished_fails_the_tick(configure, tick):
    arrive(0)
    tick(new_episodes)
    Path("data").rename("elsewhere")
    with pytest.raises(dg.Failure, match="data does not exist"):
        tick(new_episodes)


def test_a_cancelled_run_stays_stopped_until_a_person_launches_it(
    configure, instance, tick, flora, server
):
    def cancel(batch):
        job = defs.resolve_job_def("label_batch")
        run = instance.create_run_for_job(job, tags={"dagster/partition": batch})
        instance.report_run_canceled(run)

    for number in range(4):
        arrive(number)
    first, _ = evaluate(instance, new_episodes).run_requests
    cancel("data-00001")
    cancel("data-00002")
    assert tick(new_episodes) == tick(backfill) == []
    assert "cancelled the labeling of data-00001 and 1 more" in flora("status").out
    assert launch(instance, "label_batch", first).success
    assert tick(backfill) == []
    assert "cancelled the labeling of data-00002, and" in flora("status").out
    server.intercept = lambda call: error(401, "no key")
    flora("label", "--no-postprocess", status=1)
    server.intercept = lambda call: None
    assert tick(backfill) == ["data-00002"]


def test_old_finished_partitions_retire_and_come_back_for_a_backfill(
    configure, instance, tick, flora, monkeypatch
):
    def partitions():
        evaluate(instance, "partitions")
        return [key[-1] for key in instance.get_dynamic_partitions("batches")]

    monkeypatch.setattr("flora_assets.assets.partitions.ALWAYS_KEPT", 1)
    monkeypatch.setattr("flora_assets.assets.partitions.RETIRED_BEYOND", 1)
    for number in range(3):
        arrive(number)
    instance.add_dynamic_partitions("batches", ["theirs-x"])
    flora("label", "--no-postprocess")
    assert partitions() == ["x", "1", "2"], "their clips are still to be built"
    flora("check")
    assert partitions() == ["x", "2"]
    configure("relabel_stale = true", "[outcome]\nrationale = true")
    assert tick(new_episodes) + tick(backfill) == ["data-00002"]
    assert partitions() == ["x", "2", "1"]
    assert tick(backfill) == ["data-00001"]
