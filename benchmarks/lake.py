"""What a large lake and a cold start cost."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.measure import measure, report
from flora_assets.config.load import load_settings
from flora_assets.config.schema import Source
from flora_assets.ingest.datasets import save_dataset
from flora_assets.lake.catalog import all_tables
from flora_assets.lake.maintenance import tidy
from flora_assets.lake.store import Lake
from flora_assets.pipeline.backlog import backlog
from flora_assets.pipeline.plan import LabelOptions, plan_labeling
from flora_assets.review.episode_list import Filters
from flora_assets.review.pages import Pages
from tests.support.painted import write_video
from tests.support.synthetic import CLIPS_AN_EPISODE, synthetic_lake


def _build(location, episodes):
    lake = synthetic_lake(location, episodes * CLIPS_AN_EPISODE)
    for table in all_tables():
        tidy(lake, table)


def _find(location, source, times):
    """What a sensor's tick does, with 10 more episodes in the source each time."""
    lake, settings = Lake.create(location), load_settings(flags={"preset": "qwen"})
    for _ in range(times):
        for staged in sorted(Path(f"{source}-staged").iterdir())[:10]:
            staged.rename(Path(source, staged.name))
        (plan,), _ = plan_labeling(lake, [Source(path=source)], settings, LabelOptions())
        save_dataset(lake, plan.dataset)
        assert plan.changes.ingest(settings.batches)
        assert backlog(lake, plan.dataset, plan.steps)


def _source(name, episodes):
    video = write_video("video.mp4", 0, 5).read_bytes()
    for folder, keys in ((name, range(episodes)), (f"{name}-staged", range(-110, 0))):
        Path(folder).mkdir()
        for key in keys:
            Path(folder, f"{key}.mp4").write_bytes(video)
    return str(Path(name).absolute())


def finding():
    def seconds(lake, source, times):
        return measure(_find, lake, source, times, warm_up=(lake, source, 1)).wall_s / times

    times = []
    for episodes in (10_000, 1_000_000):
        measure(_build, lake := f"fleet-{episodes}", episodes)
        times.append(seconds(lake, _source(f"site-{episodes}", 1000), 10))
    value = f"{times[1] / times[0]:.2f} times ({times[1]:.2f} s)"
    report("Finding 10 episodes: a lake of a million against 10,000", value, "2")
    times = [seconds(f"own-{n}", _source(f"one-{n}", n), 1) for n in (10_000, 100_000)]
    value = f"{times[1] / times[0]:.1f} times ({times[1]:.1f} s)"
    report("... one source of 100,000 against one of 10,000", value, "2")


def _browse(location):
    pages = Pages(Lake(location))
    for name, filters in (
        ("the first page, which builds the index", {}),
        ("a page", {"page": 2}),
        ("page 40,000", {"page": 40_000}),
        ("a search of 10 million captions", {"search": "OBJECT77 "}),
        ("a skill in a dataset", {"skill": "skill3", "dataset": "site2"}),
    ):
        started = time.perf_counter()
        assert "/episode?" in pages.episodes(Filters(**filters))
        report(
            f"Review at a million episodes: {name}", f"{time.perf_counter() - started:.2f} s", ""
        )


def browsing():
    measure(_build, "browsed", 1_000_000)
    report("... its memory", f"{measure(_browse, 'browsed').peak_gb:.1f} GB", "")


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
