"""A lake's Dagster home keeps its history through an upgrade and a move."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import dagster as dg
import pytest
import yaml

from flora_assets.errors import FloraError
from flora_assets.lake.store import Lake
from flora_assets.resources.instance import open_instance

pytestmark = pytest.mark.whole_run

HOME = Path("lake/dagster")
OLD_SETTINGS = """
telemetry: {enabled: false}
run_retries: {max_retries: 7}
event_log_storage: {module: flora_assets.resources.event_log, class: EventLog}
run_storage: {module: flora_assets.resources.event_log, class: RunStorage}
schedule_storage: {module: flora_assets.resources.event_log, class: ScheduleStorage}
"""


def record_history():
    with open_instance(Lake("lake")) as instance:
        instance.add_dynamic_partitions("batches", ["first"])
        dg.materialize([dg.asset(name="sales")(lambda: None)], instance=instance)


def assert_has_history(instance):
    with instance:
        (run_id,) = instance.get_run_ids()
        assert instance.get_latest_materialization_event(dg.AssetKey("sales")).run_id == run_id
        assert instance.get_dynamic_partitions("batches") == ["first"]


@pytest.fixture
def old_home():
    record_history()
    (HOME / "event_log.db").rename(HOME / "history/event_log.db")
    (HOME / "dagster.yaml").write_text(OLD_SETTINGS)
    (HOME / "dagster.yaml").chmod(0o600)


def test_racing_upgrades_keep_the_history_and_the_users_settings(old_home):
    with ThreadPoolExecutor(3) as threads:
        for instance in threads.map(open_instance, [Lake("lake")] * 3):
            assert_has_history(instance)
    settings = yaml.safe_load((HOME / "dagster.yaml").read_text())
    assert list(settings) == ["telemetry", "run_retries", "event_log_storage"]
    assert settings["run_retries"] == {"max_retries": 7}
    assert (HOME / "dagster.yaml").stat().st_mode & 0o777 == 0o600


def test_an_upgrade_that_was_killed_after_moving_the_events_is_finished(old_home):
    (HOME / "history/event_log.db").rename(HOME / "event_log.db")
    (HOME / "dagster.yaml.new").write_text("telem")
    assert_has_history(open_instance(Lake("lake")))


def test_events_that_are_in_use_are_not_moved(old_home):
    with closing(sqlite3.connect(HOME / "history/event_log.db")) as database:
        database.execute("DELETE FROM dynamic_partitions WHERE 0")
        database.commit()
        with pytest.raises(FloraError, match="Stop that `flora ui`"):
            open_instance(Lake("lake"))
    assert_has_history(open_instance(Lake("lake")))


def test_a_home_with_default_storage_is_left_as_it_is():
    HOME.mkdir(parents=True)
    settings = "# Not flora_assets.resources.event_log\ntelemetry: {enabled: false}"
    (HOME / "dagster.yaml").write_text(settings)
    record_history()
    assert_has_history(dg.DagsterInstance.from_config(str(HOME)))
    assert [path.name for path in HOME.iterdir() if path.is_file()] == ["dagster.yaml"]
    assert (HOME / "dagster.yaml").read_text() == settings


def test_the_history_moves_with_the_lake(monkeypatch):
    record_history()
    shutil.move("lake", "moved")
    assert_has_history(open_instance(Lake("moved")))
    monkeypatch.setenv("DAGSTER_HOME", str(Path("moved/dagster").absolute()))
    assert_has_history(dg.DagsterInstance.from_config("moved/dagster"))
