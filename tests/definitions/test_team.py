"""Flora's definitions beside a team's own, on the team's instance."""

import re
import sys
from pathlib import Path

import dagster as dg
import pytest

from flora_assets import FloraError, FloraResource, batch_partitions, build_definitions
from tests.support.painted import write_episode
from tests.support.processes import ROOT, free_port, graphql, is_listening, running, wait_until
from tests.support.ticks import evaluate, launch

pytestmark = pytest.mark.whole_run

SETTINGS = """
labels = "captions"
[[sources]]
path = "{source}"
[models]
url = "{url}"
[watch]
every_s = 0
settle_s = 0
max_wait_s = 0
"""
START_SENSOR = """mutation { startSensor(sensorSelector: {
    repositoryLocationName: "definitions.py",
    repositoryName: "__repository__",
    sensorName: "flora_new_episodes"
}) { __typename } }"""


class TheirStorage(dg.IOManager):
    def handle_output(self, context, value):
        raise AssertionError("Flora gave the team's IO manager an output")

    load_input = handle_output


@dg.asset
def episodes():
    return dg.MaterializeResult()


@dg.asset_check(asset=dg.AssetKey(["a", "clips"]))
def checks():
    raise AssertionError("Flora ran the team's check")


@dg.asset(deps=[dg.AssetKey(["a", "clips"])], partitions_def=batch_partitions("a"))
def captions(a: FloraResource):
    (count,) = a.connect().execute("SELECT count(*) FROM clips").fetchone()
    return dg.MaterializeResult(metadata={"clips": count})


@pytest.fixture
def merged():
    theirs = dg.Definitions(
        assets=[episodes, captions],
        asset_checks=[checks],
        jobs=[dg.define_asset_job("label_batch", [episodes])],
        resources={"lake": 1, "settings": 2, "options": 3, "io_manager": TheirStorage()},
        executor=dg.multiprocess_executor,
    )
    ours = (build_definitions(f"{name}-lake", f"{name}.toml", name) for name in "ab")
    return dg.Definitions.merge(theirs, *ours)


@pytest.fixture
def instance(monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(home := Path("team").absolute()))
    home.mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    with dg.DagsterInstance.from_config(str(home)) as instance:
        yield instance


def test_two_lakes_merge_with_a_team_that_uses_the_same_names(merged):
    dg.Definitions.validate_loadable(merged)
    assert set(build_definitions().resources) == {"flora"}
    assert merged.resolve_job_def("label_batch").executor_def.name == "multiprocess"
    assert merged.resolve_job_def("a_label_batch").executor_def.name == "in_process"
    layer = merged.resolve_job_def("a_finish_batch").asset_layer
    assert {key.asset_key.path[0] for key in layer.asset_graph.asset_check_keys} == {"a"}
    assert checks.check_key not in layer.asset_graph.asset_check_keys
    ours = build_definitions()
    off = {t.name for t in (*ours.sensors, *ours.schedules) if t.default_status.name == "STOPPED"}
    assert off == {"flora_new_episodes", "flora_backfill"}


@pytest.mark.parametrize("prefix", ["", None, "a b", "a/b", ["a"], "1"])
def test_a_prefix_must_be_a_name(prefix):
    with pytest.raises(FloraError, match="key_prefix"):
        build_definitions(key_prefix=prefix)


def test_each_lake_keeps_to_its_own_runs(merged, instance, server, flora):
    def tick(sensor, job):
        requests = evaluate(instance, sensor, definitions=merged).run_requests
        assert all(launch(instance, job, each, merged).success for each in requests)
        return len(requests)

    for name in "ab":
        source = write_episode(f"{name}/data", 0, 2)
        Path(f"{name}.toml").write_text(SETTINGS.format(source=source, url=server.url))
    theirs = instance.create_run_for_job(
        merged.resolve_job_def("label_batch"), tags={"dagster/partition": "data-00001"}
    )
    assert tick("a_new_episodes", "a_label_batch") == tick("b_new_episodes", "b_label_batch") == 1
    assert tick("a_labeled_batches", "a_finish_batch") == tick("a_changed_clips", "a_curate") == 1
    assert merged.resolve_job_def("a_tidy_lake").execute_in_process(instance=instance).success
    downstream = merged.resolve_implicit_global_asset_job_def().execute_in_process(
        instance=instance, partition_key="data-00001", asset_selection=[captions.key]
    )
    assert downstream.asset_materializations_for_node("captions")[0].metadata["clips"].value == 1

    flora("check", "--lake", "b-lake", "--config", "b.toml")
    assert instance.get_runs(limit=1)[0].job_name == "b_curate"
    flora("lake", "forget", "data", "--yes", "--lake", "a-lake")
    left = {run.job_name for run in instance.get_runs()}
    assert left == {theirs.job_name, "__ASSET_JOB", "b_label_batch", "b_finish_batch", "b_curate"}


def test_a_first_command_on_a_teams_instance_takes_none_of_its_names(instance, flora):
    dg.materialize([episodes], instance=instance)
    flora("scan", write_episode("data", 0, 1))
    assert [key.path for key in instance.all_asset_keys() if key.path[0] != "flora"] == [
        ["episodes"]
    ]


def test_the_pages_example_follows_a_batch_that_the_daemon_found(instance, server, query):
    page = (ROOT / "docs/your-dagster.md").read_text()
    Path("definitions.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    source = write_episode("data", 0, 2)
    Path("flora.toml").write_text(SETTINGS.format(source=source, url=server.url))
    port, ours = free_port(), dg.AssetKey("clip_seconds")
    command = [sys.executable, "-m", "dagster", "dev", "-f", "definitions.py", "-p", port]
    with running(command, "dagster.log"):
        try:
            wait_until(lambda: is_listening(port) and len(instance.all_instigator_state()) > 6)
            assert (instance.get_runs(), server.calls) == ([], [])
            assert graphql(port, START_SENSOR) == {"__typename": "Sensor"}
            event = wait_until(lambda: instance.get_latest_materialization_event(ours), 300)
        finally:
            print(Path("dagster.log").read_text())
    assert event.asset_materialization.partition == "data-00001"
    seconds = event.asset_materialization.metadata["seconds"].value
    assert query("SELECT end_s - start_s FROM clips") == [(seconds,)]
