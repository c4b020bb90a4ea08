import json
import os
import shutil
import sqlite3
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
import sqlalchemy
from hypothesis import HealthCheck, settings

from flora_assets.catalog.opening import create_lake
from flora_assets.catalog.views import connect
from flora_assets.cli.app import main
from flora_assets.resources import instance
from tests.support.builders import RUBRIC
from tests.support.pipeline import bypass_dagster
from tests.support.server import ScriptedServer

FOOTAGE = Path(__file__).parents[2] / "shared" / "data"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

for name in list(os.environ):
    if name.startswith(("FLORA_", "DAGSTER_", "AWS_")):
        del os.environ[name]
os.environ |= {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "NO_PROXY": "127.0.0.1",
    "SVT_LOG": "1",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Labeling with the scripted server takes seconds, so only a few such tests are quick."""
    for item in items:
        if "server" in item.fixturenames and not item.get_closest_marker("quick"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
def _do_not_wait_for_the_disk(connection, _):
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous = OFF")


@pytest.fixture(autouse=True)
def _copied_dagster_home(tmp_path_factory, monkeypatch, create=instance._create):
    """Making one takes a second. Commands in processes of their own still do."""

    def copy(home):
        if not (template := tmp_path_factory.getbasetemp() / "dagster").exists():
            create(template)
        shutil.copytree(template, home)

    monkeypatch.setattr(instance, "_create", copy)


@pytest.fixture(scope="session")
def empty_lake(tmp_path_factory):
    """For tests that write nothing to it."""
    return create_lake(tmp_path_factory.mktemp("empty") / "lake").uri


@pytest.fixture
def footage():
    if not FOOTAGE.is_dir():
        pytest.skip("no real footage beside the checkout")
    return FOOTAGE


@pytest.fixture
def server():
    server = ScriptedServer()
    yield server
    server.stop()
    assert server.errors == []


@pytest.fixture(autouse=True)
def _dagster_only_where_it_matters(request, monkeypatch):
    """Dagster takes most of a small run's time, so scenarios call the pipeline's steps directly."""
    if not request.node.get_closest_marker("whole_run"):
        bypass_dagster(monkeypatch)


@pytest.fixture
def rubric():
    Path("rubric.toml").write_text(RUBRIC)
    return Path("rubric.toml")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


@pytest.fixture
def flora(capsys, monkeypatch):
    """Runs the command in this process. An uncaught exception fails the test."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["flora", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        outcome = Outcome(stopped.value.code, *capsys.readouterr())
        assert status in (outcome.status, None), outcome.out + outcome.err
        return outcome

    return run


@pytest.fixture
def label(flora, server):
    """Labels with the scripted server, and counts its calls by kind.

    Clips and checks double a small run's time, so they are built only with `postprocess=True`.
    """

    def run(*arguments, status=0, postprocess=False):
        later_steps = "--postprocess" if postprocess else "--no-postprocess"
        flora("label", *arguments, later_steps, "--server", server.url, status=status)
        return Counter(call.kind for call in server.take_calls())

    return run


@pytest.fixture
def query():
    return lambda sql, lake="flora-lake": connect(lake).sql(sql).fetchall()


@pytest.fixture
def s3(monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    api = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    api.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*api.get_host_and_port()))
    s3fs.S3FileSystem.clear_instance_cache()
    files = s3fs.S3FileSystem()
    files.mkdir("bucket")
    yield files
    for bucket in files.ls("", refresh=True):  # moto's state outlives its server.
        files.rm(bucket, recursive=True)
    api.stop()
    s3fs.S3FileSystem.clear_instance_cache()
