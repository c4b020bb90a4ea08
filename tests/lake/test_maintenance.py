from pathlib import Path

import polars as pl

from flora_assets.catalog.opening import create_lake
from flora_assets.definitions import defs
from flora_assets.labels.captions import CAPTIONS
from flora_assets.lake.maintenance import vacuum
from flora_assets.lake.tables import MODEL_CALLS, PINS


def files(table):
    return list(Path("flora-lake", table.name).glob("*.parquet"))


def test_the_job_merges_small_files_and_keeps_every_row():
    lake = create_lake("flora-lake")
    for attempt in range(5):
        lake.append(MODEL_CALLS, [{"batch_id": "a", "attempt": attempt}])
    assert defs.resolve_job_def("tidy_lake").execute_in_process().success
    assert len(lake.delta(MODEL_CALLS).file_uris()) == 1
    assert sorted(lake.read(MODEL_CALLS)["attempt"]) == [0, 1, 2, 3, 4]
    assert len(files(MODEL_CALLS)) == 6, "a running query may still read the small ones"


def test_vacuum_keeps_what_a_pinned_version_reads():
    lake = create_lake("flora-lake")
    for caption in ("first", "pinned", "third", "last"):
        lake.replace(
            CAPTIONS, CAPTIONS.frame([{"batch_id": "a", "caption": caption}]), batch_id="a"
        )
    lake.append(PINS, [{"holder": "manifest", "table_name": "captions", "version": 2}])
    vacuum(lake, CAPTIONS, retention_hours=0)
    assert len(files(CAPTIONS)) == 2
    assert pl.read_delta("flora-lake/captions", version=2)["caption"].to_list() == ["pinned"]
    assert lake.read(CAPTIONS)["caption"].to_list() == ["last"]
