"""A rerun reuses the last summary, which must never be out of date or outlive a forgetting."""

from pathlib import Path

import pytest

from flora_assets import Flora
from flora_assets.lake.saved_summary import saved_or_computed
from flora_assets.lake.spool import Spool
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import PINS, TRIALS
from tests.support.painted import write_episode
from tests.support.processes import finish, start

SAVED = Path("flora-lake/last_summary.json")
WITHOUT_DUCKDB_OR_DAGSTER = "import sys; sys.modules['duckdb'] = sys.modules['dagster'] = None"


def summary(lake, text, inputs="the same"):
    return saved_or_computed(lake, inputs, lambda: {"rows": [{"text": text}]})["rows"][0]["text"]


@pytest.fixture
def lake():
    lake = Lake.create("flora-lake")
    assert (summary(lake, "first"), summary(lake, "second")) == ("first", "first")
    return lake


@pytest.mark.parametrize(
    "change",
    [
        lambda lake: lake.append(TRIALS, [{"name": "any"}]),
        lambda lake: lake.overwrite(PINS, PINS.frame([{}])),
        lambda lake: Spool(lake, "writer").save([{"batch_id": "any"}]),
        lambda lake: SAVED.write_bytes(SAVED.read_bytes()[:20]),
    ],
    ids=["an append", "an overwrite", "an uncommitted call", "a half-written file"],
)
def test_it_is_computed_again_after(lake, change):
    change(lake)
    assert summary(lake, "second") == "second"


def test_other_datasets_and_trials_get_their_own(lake):
    assert summary(lake.trial("pilot"), "of the trial") == "of the trial"
    assert summary(lake, "of others", inputs="others") == "of others"


def test_a_rerun_reports_the_same_failures_until_their_episode_is_forgotten(server):
    for number in range(2):
        write_episode("data", number, 1)
    Path("data/private.mp4").write_text("not a video")
    options = {"server": server.url, "only": ["outcome"], "postprocess": False}
    first, again = (Flora().label("data", **options) for _ in range(2))
    assert first.failures
    for field in ("datasets", "labels", "failures", "failed_checks", "usage", "notices"):
        assert getattr(again, field) == getattr(first, field)
    flags = ["--server", server.url, "--only", "outcome", "--no-postprocess"]
    finish(start("label", "data", *flags, prelude=WITHOUT_DUCKDB_OR_DAGSTER), 3)
    assert "private" in SAVED.read_text()
    Flora().lake_forget("data/private", yes=True)
    assert not SAVED.exists()
    assert Flora().label("data", **options).ok


def test_a_lost_file_is_an_error_and_not_a_saved_summary(server, label):
    for number in range(2):
        write_episode("data", number, 1)
    label("data", "--only", "outcome")
    next(Path("flora-lake/outcome_rewards").glob("batch_id=*/*.parquet")).unlink()
    # In a new process, since this one has the table's rows in memory.
    rerun = start("label", "data", "--only", "outcome", "--no-postprocess", "--server", server.url)
    assert "Cannot read the lake" in finish(rerun, 1)
