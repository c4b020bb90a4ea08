"""What a large lake and a cold start cost."""

import json
import statistics
import subprocess
import sys
import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import polars as pl

from benchmarks.measure import measure, report
from flora_assets.catalog.datasets import load_datasets, save_dataset
from flora_assets.catalog.ingest import ingest
from flora_assets.catalog.list_positions import ListPositions
from flora_assets.catalog.opening import create_lake
from flora_assets.catalog.tables import all_tables
from flora_assets.config.schema import Source
from flora_assets.core.storage import describe_files
from flora_assets.labels.settings import load_settings
from flora_assets.lake.maintenance import compact
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import ARRIVALS, FILES
from flora_assets.pipeline.backlog import backlog
from flora_assets.pipeline.plan import LabelOptions, plan_labeling
from flora_assets.sources.list_tail import ListTail
from tests.support.painted import write_video
from tests.support.synthetic import CLIPS_AN_EPISODE, synthetic_lake


def build(location, episodes):
    lake = synthetic_lake(location, episodes * CLIPS_AN_EPISODE)
    for table in all_tables():
        compact(lake, table, 2**23)


def _find(location, source, times, folder="", since=None):
    """What a sensor's tick does, with 10 more episodes in the source each time."""
    lake, settings = create_lake(location), load_settings(flags={"preset": "qwen"})
    for _ in range(times):
        for staged in sorted(Path(f"{source}-staged").iterdir())[:10]:
            staged.rename(Path(source, folder, staged.name))
        options = LabelOptions(since=since)
        (plan,), _ = plan_labeling(lake, [Source(path=source)], settings, options)
        save_dataset(lake, plan.dataset)
        assert ingest(plan.changes, settings.batches)
        assert backlog(lake, plan.dataset, plan.steps, among=plan.changes.batches)


def _source(name, episodes, below=""):
    video = write_video("video.mp4", 0, 5).read_bytes()
    for folder, keys in ((Path(name, below), range(episodes)), (f"{name}-staged", range(-110, 0))):
        Path(folder).mkdir(parents=True)
        for key in keys:
            Path(folder, f"{key}.mp4").write_bytes(video)
    return str(Path(name).absolute())


def _day(ago):
    return str(datetime.now(UTC).date() - timedelta(ago))


def _shard(ago):
    return f"shard-{1000 - ago:04d}"


def _earlier_folders(location, source, count, name):
    """Copy the newest folder's rows to each earlier one, which is left empty."""
    lake = Lake(location)
    newest_rows = {table: lake.read(table) for table in (ARRIVALS, FILES)}
    for first in range(count, 0, -100):
        for table, rows in newest_rows.items():
            copies = []
            for ago in range(first, max(0, first - 100), -1):
                Path(source, name(ago)).mkdir(exist_ok=True)
                moved = pl.col("^(key|uri)$").str.replace(name(0), name(ago))
                copies.append(
                    rows.with_columns(moved, pl.col("^(batch|recording)_id$") + f"{ago:04d}")
                )
            lake.append(table, pl.concat(copies))


def watching():
    def tick_s(kind, name, folders):
        source = _source(f"{kind}-{folders}", 1000, name(0))
        measure(_find, lake := f"{source}-lake", source, 1, name(0))
        measure(_earlier_folders, lake, source, folders - 1, name)
        recent = name(0), datetime.now(UTC).date()
        tick = measure(_find, lake, source, 9, *recent, warm_up=(lake, source, 1, *recent))
        return tick.wall_s / 9

    for kind, name in (("days", _day), ("shards", _shard)):
        small, large = (tick_s(kind, name, folders) for folders in (10, 1000))
        value = f"{large / small:.2f} times ({large:.2f} s)"
        report(f"Finding 10 episodes in folders of {kind}: a million against 10,000", value, "2")


def _append_rows(source, times):
    """What a tick does with 10 more rows in the list each time. Names are random."""
    lake, settings = create_lake(f"{source}-lake"), load_settings(flags={"preset": "qwen"})
    video = Path("video.mp4").read_bytes()
    for _ in range(times):
        with Path(source, "episodes.jsonl").open("a") as rows:
            for key in (uuid4().hex for _ in range(10)):
                Path(source, f"{key}.mp4").write_bytes(video)
                print(json.dumps({"id": key, "video": f"{key}.mp4"}), file=rows)
        options = LabelOptions(since=date.min if load_datasets(lake) else None)
        listed = Source(path=f"{source}/episodes.jsonl")
        (plan,), _ = plan_labeling(lake, [listed], settings, options)
        save_dataset(lake, plan.dataset)
        assert len(ingest(plan.changes, settings.batches)) == 10
        assert backlog(lake, plan.dataset, plan.steps, among=plan.changes.batches)


def _earlier_rows(source, episodes):
    """Put earlier episodes in the list and in the lake, as if it had taken them in."""
    lake, keys = Lake(f"{source}-lake"), pl.Series([uuid4().hex for _ in range(episodes)])
    arrivals = lake.read(ARRIVALS).sample(episodes, with_replacement=True)
    batches = pl.format("episodes-{}", pl.int_range(episodes) // 5000 + 1000)
    lake.append(ARRIVALS, arrivals.with_columns(key=keys, recording_id=keys, batch_id=batches))
    files = lake.read(FILES).sample(episodes, with_replacement=True)
    lake.append(FILES, files.with_columns(uri="dataset://episodes/" + keys))
    with (path := Path(source, "episodes.jsonl")).open("a") as rows:
        pl.DataFrame({"id": keys, "video": keys + ".mp4"}).write_ndjson(rows)
    (file,) = describe_files([str(path)]).values()
    tail = ListTail(file, file.size, path.read_bytes(), b"", [], [])
    ListPositions(lake, "episodes").advance([tail], (), ())


def lists():
    def tick_s(episodes):
        Path(source := str(Path(f"listed-{episodes}").absolute())).mkdir()
        measure(_append_rows, source, 1)
        measure(_earlier_rows, source, episodes)
        return measure(_append_rows, source, 9, warm_up=(source, 1)).wall_s / 9

    write_video("video.mp4", 0, 5)
    small, large = tick_s(10_000), tick_s(1_000_000)
    value = f"{large / small:.2f} times ({large:.2f} s)"
    report("Finding 10 episodes in a list: a million rows against 10,000", value, "2")


def finding():
    def seconds(lake, source, times):
        return measure(_find, lake, source, times, warm_up=(lake, source, 1)).wall_s / times

    times = []
    for episodes in (10_000, 1_000_000):
        measure(build, lake := f"fleet-{episodes}", episodes)
        times.append(seconds(lake, _source(f"site-{episodes}", 1000), 10))
    value = f"{times[1] / times[0]:.2f} times ({times[1]:.2f} s)"
    report("Finding 10 episodes: a lake of a million against 10,000", value, "2")
    times = [seconds(f"own-{n}", _source(f"one-{n}", n), 1) for n in (10_000, 100_000)]
    value = f"{times[1] / times[0]:.1f} times ({times[1]:.1f} s)"
    report("... a sweep of a source of 100,000 against one of 10,000", value, "")


def startup():
    def seconds(*command):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started

    synthetic_lake("small", 100)
    flora = Path(sys.executable).with_name("flora")
    query = (
        "SELECT dataset, count(*) FROM episodes LEFT JOIN segments USING (episode_id) GROUP BY 1"
    )
    for name, command, target in (
        ("flora --help", [flora, "--help"], "10"),
        ("A small flora sql", [flora, "sql", query, "--lake", "small"], "40"),
    ):
        pairs = [(seconds(*command), seconds(sys.executable, "-c", "pass")) for _ in range(15)]
        ours, bare = map(statistics.median, zip(*pairs, strict=True))
        report(f"{name}, against python -c pass", f"{ours / bare:.1f} times ({ours:.2f} s)", target)
