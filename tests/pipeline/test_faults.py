"""Kills, races and a full disk lose no row and double none."""

import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from flora_assets.labels.registry import LABELS
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import COMPLETIONS, EPISODES, WINDOWS
from flora_assets.resources.instance import open_instance
from tests.support.painted import write_episode
from tests.support.processes import finish, start

pytestmark = pytest.mark.whole_run

# Dies in its nth write, either after the commit or with its data on disk and no commit.
DIE_IN_A_WRITE = """
import itertools, os, pathlib, signal, urllib.parse, deltalake
write, count = deltalake.write_deltalake, itertools.count(1)
def write_then_die(table, *arguments, **options):
    write(table, *arguments, **options)
    if next(count) == {nth}:
        if not {commits}:
            uri = urllib.parse.urlsplit(getattr(table, "table_uri", table))
            log = pathlib.Path(uri.path, "_delta_log")
            last = max(log.glob("*.json"))
            if not list(log.glob(last.stem + ".checkpoint*")):
                last.rename(str(last) + "#1")
        os.kill(os.getpid(), signal.SIGKILL)
deltalake.write_deltalake = write_then_die
"""


@pytest.fixture
def tables(query):
    names = [
        table.name for table in (EPISODES, WINDOWS, *(label.table for label in LABELS.values()))
    ]
    views = [*names, *(f"stored_{name}" for name in names)]
    rows = "SELECT COLUMNS(lambda name: name != 'result_id') FROM {}".format  # It is random.
    return lambda lake: {view: sorted(map(repr, query(rows(view), lake))) for view in views}


@pytest.mark.slow
def test_killed_runs_end_with_the_tables_of_an_unbroken_one(server, label, query, tables, rubric):
    Path("flora.toml").write_text("[batches]\nmax_episodes = 2")
    for number in range(6):
        write_episode("data", number, 2)
    arguments = ["data", "--rubric", rubric]
    calls = label(*arguments, "--lake", "unbroken").total()
    chance = random.Random(7)
    for _ in range(5):
        prelude = DIE_IN_A_WRITE.format(nth=chance.randint(2, 24), commits=chance.random() < 0.5)
        finish(start("label", *arguments, "--server", server.url, prelude=prelude), -signal.SIGKILL)
    assert server.take_calls()
    assert label(*arguments).total() < calls
    assert tables("flora-lake") == tables("unbroken")
    assert query("SELECT count(*), count(DISTINCT request_key) FROM model_calls") == [
        (calls, calls)
    ]
    with open_instance(Lake("flora-lake")) as instance:
        assert all(run.is_finished for run in instance.get_runs())


def test_a_kill_repeats_only_the_calls_in_flight_and_of_the_last_five_seconds(server, label):
    Path("flora.toml").write_text("[models]\nin_flight = 1")
    for number in range(16):
        write_episode("data", number, 1)
    stopped = []

    def stop_at_the_last_but_one(call):
        if len(server.calls) == 15:
            stopped.append(time.monotonic())
            process.kill()
            process.wait()

    server.delay_s, server.intercept = 0.5, stop_at_the_last_but_one
    process = start("label", "data", "--only", "outcome", "--server", server.url)
    finish(process, -signal.SIGKILL)
    first = server.take_calls()
    server.delay_s, server.intercept = 0, lambda call: None
    safe = {call.episode for call in first[:-1] if call.at + 0.5 < stopped[0] - 5}
    assert safe
    assert label("data", "--only", "outcome")["outcome"] <= 16 - len(safe)


@pytest.mark.slow
def test_eight_processes_on_one_fresh_lake(server, query):
    """Two at each of four datasets."""
    Path("flora.toml").write_text("[batches]\nmax_episodes = 2")
    for number in range(12):
        write_episode(f"data{number % 4}", number, 1)
    arguments = ["--only", "outcome", "--server", server.url]
    for process in [start("label", f"data{n % 4}", *arguments) for n in range(8)]:
        finish(process)
    assert Counter(call.episode for call in server.calls) == dict.fromkeys(range(12), 1)
    for table in ("stored_arrivals", "stored_outcome_rewards", "outcome_rewards", "model_calls"):
        assert query(f"SELECT count(*), count(DISTINCT episode_id) FROM {table}") == [(12, 12)]


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("a small disk cannot be mounted here")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("fills_at", ["the start", "the first call"])
@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_the_lake_resumes(
    server, label, tables, small_disk, fills_at
):
    def fill(_=None):
        if not filler.exists():
            filler.write_bytes(bytes(shutil.disk_usage(small_disk).free))

    lake, filler = small_disk / "lake", small_disk / "filler"
    label(write_episode("data", 0, 2), "--lake", "unbroken")
    server.intercept = fill
    if fills_at == "the start":
        fill()
    output = finish(start("label", "data", "--server", server.url, "--lake", lake), status=1)
    assert "No space left" in output or "free space" in output
    filler.write_bytes(b"")
    label("data", "--lake", lake)
    assert tables(lake) == tables("unbroken")


def test_the_labels_of_one_op_become_current_in_one_commit(label, query, rubric):
    """Commits to `completions` are serial, so their number limits how many runs a lake takes."""
    write_episode("data", 0, 2)
    label("data", "--rubric", rubric)
    assert query("SELECT list(sequence ORDER BY sequence) FROM stored_completions") == [
        (list(range(1, 10)),)
    ]
    assert Lake("flora-lake").versions([COMPLETIONS]) == {"completions": 6}
