"""Small tables stay in memory, which must never make a read stale or wrong."""

import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from flora_assets import FloraError, connect
from flora_assets.lake import snapshots
from flora_assets.lake.history import RowEdit, edit_with_history
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import TRIALS, WINDOWS

APPEND = """
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import TRIALS
Lake("lake").append(TRIALS, [{"name": "other"}])
"""


@pytest.fixture(params=["in memory", "scanned"])
def lake(request, monkeypatch):
    if request.param == "scanned":
        monkeypatch.setattr(snapshots, "_SMALL_TABLE_BYTES", 0)
    lake = Lake.create("lake")
    lake.append(TRIALS, [{"name": "first"}])
    assert lake.trials() == ["first"]
    return lake


def test_commits_of_another_process_are_seen(lake):
    subprocess.run([sys.executable, "-c", APPEND], check=True)
    assert lake.trials() == ["first", "other"]


def test_a_commit_that_lands_during_a_write_is_seen(lake):
    def rows():
        Lake("lake").append(TRIALS, [{"name": "meanwhile"}])
        return TRIALS.frame([{"name": "second"}]).to_arrow().to_reader()

    lake.append_stream(TRIALS, rows)
    assert lake.trials() == ["first", "meanwhile", "second"]


def test_a_scan_stays_as_of_when_it_was_made(lake):
    scan = lake.scan(TRIALS)
    lake.append(TRIALS, [{"name": "second"}])
    assert lake.collect(scan)["name"].to_list() == ["first"]


def test_rows_that_were_edited_out_of_the_history_are_gone(lake):
    edit = RowEdit(lambda table, rows: rows.with_columns(name=pl.lit("edited")), ())
    edit_with_history(lake, TRIALS, edit)
    assert lake.trials() == ["edited"]


def test_a_damaged_file_fails_only_the_queries_that_need_it(lake):
    lake.append(WINDOWS, [{"batch_id": "whole"}, {"batch_id": "damaged"}])
    (path,) = Path("lake/windows/batch_id=damaged").iterdir()
    path.unlink()
    assert connect("lake").sql("SELECT name FROM stored_trials").fetchall() == [("first",)]
    assert lake.read(WINDOWS, batch_id="whole").height == 1
    with pytest.raises(FloraError, match="Cannot use the lake"):
        lake.read(WINDOWS, batch_id="damaged")


def test_a_small_table_is_read_once_for_each_commit():
    (lake := Lake.create("lake")).append(TRIALS, [{"name": "first"}])
    lake.trials()
    (path,) = Path("lake/trials").glob("*.parquet")
    path.unlink()
    assert Lake("lake").trials() == ["first"]
