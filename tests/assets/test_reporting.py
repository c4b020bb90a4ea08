"""What the Dagster UI is told: green means done, and red says why."""

from pathlib import Path

import dagster as dg
import pytest

from flora_assets import Flora
from flora_assets.definitions import defs
from flora_assets.labels.settings import load_settings
from flora_assets.lake.store import Lake
from flora_assets.pipeline.freshness import freshness_problems
from flora_assets.resources.instance import open_instance
from tests.support.painted import Mark, paint, write_episode, write_frames, write_lerobot_v2
from tests.support.server import error

pytestmark = [pytest.mark.slow, pytest.mark.whole_run]


def run_job(name, partition="data-00001", config=None):
    with open_instance(Lake("flora-lake")) as instance:
        job = defs.resolve_job_def(name)
        return job.execute_in_process(config, instance, partition, raise_on_error=False)


def metadata_of(result, asset):
    (event,) = [
        event.materialization
        for event in result.get_asset_materialization_events()
        if event.asset_key == dg.AssetKey(asset)
    ]
    return {key: value.value for key, value in event.metadata.items()}


def test_a_run_that_changes_nothing_hides_nothing(server, label, query, flora):
    Path("flora.toml").write_text("[batches]\nmax_episodes = 2\n[models]\ninput_price = 1000")
    Path("all.toml").write_text('name = "all"\nvalidation = 0\ntemperature = 1')
    for number in range(3):
        write_episode("data", number, 2)
    label("data", postprocess=True)
    shown = metadata_of(run_job("label_batch"), "outcome_rewards")
    assert query("SELECT count(*) FILTER (passed_checks) FROM clips") == [(3,)]
    assert (shown["dagster/partition_row_count"], shown["dagster/row_count"]) == (2, 3)
    assert (shown["failure rate"], shown["cost"]) == (0, pytest.approx(2))
    assert "data:image/jpeg" in shown["a labeled episode"]
    assert "No manifest was made" in metadata_of(run_job("curate", None), "mixtures")["message"]

    write_episode("data", 3, 2)
    server.intercept = lambda call: error(401, "no key") if call.kind == "segments" else None
    label("data", status=1)
    half = run_job("finish_batch", "data-00003")
    built = {event.asset_key.to_user_string() for event in half.get_asset_materialization_events()}
    assert built.isdisjoint({"skills", "clips", "check_results"})
    assert half.get_asset_check_evaluations() == []
    (failure, *_) = (event.step_failure_data for event in half.get_step_failure_events())
    assert "has no segments yet" in failure.user_failure_data.description
    mixed = flora("mix", "all.toml", "--format", "json").json()
    assert (mixed["clips"], mixed["unseen_batches"]) == (3, ["data-00003"])


def test_checks_name_their_files_and_can_be_accepted_from_the_ui(server, label, query):
    def results():
        evaluations = run_job("finish_batch").get_asset_check_evaluations()
        return {each.check_name: each for each in evaluations}

    server.looks = False
    moving = [paint(Mark(0, frame)) for frame in range(30)]
    write_frames("data/frozen.mp4", [moving[0]] * 30)
    write_frames("data/black.mp4", [moving[0] * 0] * 30)
    write_frames("data/sound.mp4", moving)
    Path("data/corrupt.mp4").write_bytes(b"no video" * 200)
    label("data", "--only", "outcome", "--task", "Tidy.", status=3)
    before = results()
    assert (before["readable"].passed, before["main_camera"].passed) == (False, False)
    assert "data/corrupt" in before["readable"].description
    messages = dict(query("SELECT episode_id, message FROM holds"))
    assert "data/black" not in messages["data/frozen"]
    assert "frozen" in messages["data/frozen"]

    values = {"targets": ["data-00001"], "reason": "a test card", "accepted_by": "kim"}
    unsigned = {"ops": {"accept": {"config": values | {"accepted_by": ""}}}}
    assert not run_job("accept_failures", None, unsigned).success
    assert run_job("accept_failures", None, {"ops": {"accept": {"config": values}}}).success
    after = results()["main_camera"]
    assert after.passed
    assert after.description.startswith("Accepted by kim (a test card)")
    assert "to release" not in after.metadata


def test_a_quiet_source_and_a_backlog_are_not_fresh(server, label):
    def problems(watch):
        Path("flora.toml").write_text(f'[[sources]]\npath = "data"\n[watch]\n{watch}')
        return [key.split()[0] for key in freshness_problems(Lake("flora-lake"), load_settings())]

    Flora().scan(write_episode("data", 0, 1))
    assert problems("") == problems("max_backlog_s = 0.001") == []
    assert problems("max_quiet_s = 0.001") == ["quiet"]
    label("data", "--only", "outcome")
    server.intercept = lambda call: error(401, "no key")
    label(write_episode("data", 1, 1), "--only", "outcome", status=1)
    assert problems("max_backlog_s = 0.001") == ["behind"]


def test_healthy_assets_pass_all_checks_and_a_later_batch_hides_no_hold(server, flora):
    def latest_results(asset):
        keys = defs.resolve_asset_graph().get(dg.AssetKey(asset)).check_keys
        with open_instance(Lake("flora-lake")) as instance:
            records = map(instance.get_latest_asset_check_evaluation_record, keys)
            return {each.key.name: each.evaluation.passed for each in records}

    server.looks = False
    arguments = "label", "data", "--only", "outcome", "--task", "Tidy.", "--server", server.url
    write_frames("data/black.mp4", [paint(Mark(0, 0)) * 0] * 30)
    flora(*arguments, status=None)
    flora("label", write_episode("other", 0, 2), *arguments[2:])
    assert all(latest_results("motion").values())
    assert all(latest_results("outcome_rewards").values())
    assert [name for name, ok in latest_results("episodes").items() if not ok] == ["main_camera"]
    flora("accept", "data", "--reason", "a test card")
    flora("check")
    assert all(latest_results("episodes").values())


def test_an_episode_without_signals_is_no_failure_of_the_scan(query):
    write_lerobot_v2("data", [30], 10)
    Flora().scan("data")
    with open_instance(Lake("flora-lake")) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("motion"))
    assert query("SELECT status FROM motion") == [("no_signals",)]
    assert event.asset_materialization.metadata["failure rate"].value == 0
