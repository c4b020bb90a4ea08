"""Small tables stay in memory, which must never make a read stale or wrong."""

import random
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from deltalake import write_deltalake
from polars.testing import assert_frame_equal

from flora_assets import FloraError, connect
from flora_assets.lake import snapshots, store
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


def test_rows_that_this_process_wrote_are_not_read_back():
    (lake := Lake.create("lake")).append(TRIALS, [{"name": "first"}])
    lake.trials()
    lake.append(TRIALS, [{"name": "second"}])
    for path in Path("lake/trials").glob("*.parquet"):
        path.unlink()
    assert lake.trials() == ["first", "second"]


def test_a_commit_just_before_a_write_is_seen(lake, monkeypatch):
    def write_after_another_process(*arguments, **options):
        subprocess.run([sys.executable, "-c", APPEND], check=True)
        write_deltalake(*arguments, **options)

    monkeypatch.setattr(store, "write_deltalake", write_after_another_process)
    lake.append(TRIALS, [{"name": "second"}])
    assert lake.trials() == ["first", "other", "second"]


def test_no_thread_gets_a_scan_of_the_files_while_they_are_being_loaded(monkeypatch):
    """A writer may then take the snapshot over, and that scan would show its rows."""
    (lake := Lake.create("lake")).append(TRIALS, [{"name": "first"}])
    snapshot, collect, seen = lake._snapshot(TRIALS), pl.LazyFrame.collect, []

    def watched(frame, **options):
        seen.append(vars(snapshot).get("rows"))
        return collect(frame, **options)

    with monkeypatch.context() as patch:
        patch.setattr(pl.LazyFrame, "collect", watched)
        lake.scan(TRIALS)
    assert seen
    assert all(each is None for each in seen)


def test_an_overwrite_leaves_only_its_own_rows(lake):
    lake.overwrite(TRIALS, TRIALS.frame([{"name": "second"}]))
    assert lake.trials() == ["second"]


def test_rows_in_memory_equal_the_files_after_any_writes():
    lake, chance = Lake.create("lake"), random.Random(3)
    for number in range(40):
        batch_id, version = chance.choice("ab"), chance.choice(["it's", "plain", None])
        row = {"batch_id": batch_id, "label_version": version, "episode_id": str(number)}
        rows = [row] * chance.randrange(3)
        if chance.random() < 0.5:
            lake.append(WINDOWS, rows)
        else:
            of_version = {"label_version": version} if version else {}
            lake.replace(WINDOWS, WINDOWS.frame(rows), batch_id, **of_version)
        in_files = pl.read_delta("lake/windows").select(*WINDOWS.columns)
        assert_frame_equal(lake.read(WINDOWS), in_files, check_row_order=False)
