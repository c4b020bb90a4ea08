from pathlib import Path

import dagster as dg
import pytest

from flora_assets.lake.store import Lake
from flora_assets.resources.instance import open_instance
from tests.support.painted import write_episode
from tests.support.processes import finish, start
from tests.support.server import Reply, completion, error
from tests.support.ticks import job_with_a_process_for_each_op

pytestmark = pytest.mark.whole_run

PRICES = "[models]\ninput_price = 1000\noutput_price = 2000\n"
CALL = 1.02  # for the scripted server's 1,000 tokens in and 10 out


@pytest.fixture(autouse=True)
def _priced_episodes():
    Path("flora.toml").write_text(PRICES)
    for number in range(10):
        write_episode("data", number, 1.8)


@pytest.fixture
def dry_run(server, flora):
    arguments = ["label", "data", "--server", server.url, "--dry-run"]
    return lambda *more: flora(*arguments, *more, "--format", "json").json()


def test_a_dry_run_counts_what_is_left_and_writes_nothing(server, label, dry_run):
    whole = dry_run()
    assert (whole["episodes"], whole["hours"], whole["calls"]) == (10, pytest.approx(0.005), 40)
    tokens = whole["prompt_tokens"] + 2 * whole["completion_tokens"]
    assert whole["cost"] == pytest.approx(tokens / 1000)
    assert server.calls == []
    assert not Path("flora-lake").exists()

    label("data", "--only", "outcome")
    write_episode("data", 10, 1.8)
    left = {row["step"]: row["calls"] for row in dry_run()["steps"]}
    assert left == {"segments": 11, "captions": 11, "outcome": 1, "dense": 11} == label("data")
    assert dry_run()["calls"] == 0
    assert dry_run("--model", "other")["calls"] == 44


def test_a_dry_run_scales_its_sample(dry_run, monkeypatch):
    whole = dry_run()
    monkeypatch.setattr("flora_assets.pipeline.estimate.SAMPLE", 2)
    assert dry_run() == whole


def test_a_cap_stops_a_run_cleanly_and_the_next_goes_on(server, flora, label, query):
    Path("flora.toml").write_text(f"{PRICES}[batches]\nmax_episodes = 3")
    server.delay_s = 0.05
    run = flora(
        "label",
        "--no-postprocess",
        "data",
        "--only",
        "outcome",
        "--server",
        server.url,
        "--max-cost",
        5,
        status=1,
    )
    assert "Stopped at the spending cap of 5" in run.err
    assert len(server.take_calls()) == 4
    assert query("SELECT sum(cost) FROM model_calls") == [(pytest.approx(4 * CALL),)]
    assert query("FROM failures") == []
    status = flora("status").out
    assert "Backlog: data, 3 batches" in status
    assert "A spending cap paused data" in status

    assert label("data", "--only", "outcome") == {"outcome": 6}
    (cost,) = flora("status", "--format", "json").json()["cost"]
    assert cost["cost_per_video_hour"] == pytest.approx(10 * CALL / 0.005)


def test_a_daily_cap_counts_earlier_runs(label):
    label("data", "--only", "outcome")
    Path("flora.toml").write_text(f"{PRICES}[spending]\nmax_daily_cost = 14")
    assert label("data", "--only", "outcome", "--model", "other", status=1) == {"outcome": 3}


@pytest.mark.slow
def test_processes_and_batches_share_one_daily_cap(server, query):
    caps = "[spending]\nmax_daily_cost = 8\n[batches]\nmax_episodes = 4"
    Path("flora.toml").write_text(f"{PRICES}{caps}")
    for number in range(10, 20):
        write_episode("more", number, 1.8)
    server.delay_s = 0.3
    arguments = "--only", "outcome", "--no-postprocess", "--server", server.url
    for process in [start("label", source, *arguments) for source in ("data", "more")]:
        assert "spending cap of 8 a day" in finish(process, status=1)
    assert 5 <= len(server.calls) <= 7
    assert query("SELECT sum(cost) FROM model_calls")[0][0] <= 8


def test_a_server_that_counts_no_tokens_is_charged_the_estimate(server, label, query):
    server.intercept = lambda call: Reply(
        200, {"choices": completion(call, "Score: 5").body["choices"]}
    )
    assert 0 < label("data", "--only", "outcome", "--max-cost", 3, status=1).total() < 10
    assert 0 < query("SELECT sum(cost) FROM model_calls")[0][0] <= 3


@pytest.mark.parametrize("cap", ["max_cost", "max_daily_cost"])
def test_a_first_request_that_costs_more_than_its_estimate_passes_no_cap(label, dry_run, cap):
    estimate = dry_run("--only", "outcome")["cost"] / 10
    assert estimate < 0.95 < CALL
    Path("flora.toml").write_text(f"{PRICES}[spending]\n{cap} = 0.95")
    assert label("data", "--only", "outcome", status=1) == {}


def test_ops_in_separate_processes_share_their_runs_cap(server, label, query, monkeypatch):
    server.intercept = lambda call: error(401, "no key")
    label("data", "--only", "segments", "--only", "outcome", status=1)
    server.intercept = lambda call: None
    Path("flora.toml").write_text(f"{PRICES}[spending]\nmax_cost = 25")
    server.delay_s = 0.05
    monkeypatch.syspath_prepend(Path.cwd())  # Dagster drops the first, which must not be ours.
    job = dg.reconstructable(job_with_a_process_for_each_op)
    steps = {"resources": {"flora": {"config": {"steps": ["segments", "outcome", "dense"]}}}}
    assets = list(map(dg.AssetKey, ("segments", "outcome_rewards", "dense_rewards")))
    monkeypatch.setenv("DAGSTER_HOME", str(Path("flora-lake/dagster").absolute()))
    with open_instance(Lake("flora-lake")) as instance:
        tags = {"dagster/partition": "data-00001"}
        result = dg.execute_job(job, instance, run_config=steps, tags=tags, asset_selection=assets)
    assert not result.success
    assert 15 < query("SELECT sum(cost) FROM model_calls")[0][0] <= 25


def test_a_cap_needs_prices(server, flora):
    Path("flora.toml").unlink()
    run = flora(
        "label", "--no-postprocess", "data", "--server", server.url, "--max-cost", 1, status=2
    )
    assert "input_price" in run.err
