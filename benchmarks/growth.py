"""What each batch costs, and how a lake grows."""

import resource
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.measure import flora, measure, report
from benchmarks.server import model_server
from flora_assets import Flora
from flora_assets.catalog.batch import Batch
from flora_assets.core.progress import Progress
from flora_assets.inference.context import RunContext
from flora_assets.labels.settings import load_settings
from flora_assets.lake.store import Lake
from flora_assets.pipeline.plan import LabelOptions, plan_labeling
from flora_assets.pipeline.tidying import tidy_if_due
from tests.support.painted import write_video
from tests.support.pipeline import bypass_dagster, run_backlog


def _size(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return sum(path.stat().st_size for path in files), len(files)


def _cpu_seconds(*command):
    def once():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *command], check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    return statistics.median(once() for _ in range(3))


def _trickle(command, numbers):
    for number in numbers:
        _write_growing(number, "trickle")
        flora(*command)


def _fill(command, numbers):
    """Label each as a batch of its own, without Dagster, whose history so stays short."""
    with pytest.MonkeyPatch.context() as patch:
        bypass_dagster(patch)
        for first in range(0, len(numbers), 15):
            for number in numbers[first : first + 15]:
                _write_growing(number, "trickle")
            flora(*command)


def _batch_seconds(command, first):
    """The mean of 20, which covers a tidy and the small files that gather until the next."""
    numbers = range(first + 1, first + 21)
    batch_s = measure(_trickle, command, numbers, warm_up=(command, [first])).cpu_s / len(numbers)
    return batch_s, batch_s / _cpu_seconds("-c", "import dagster")


def trickle():
    Path("trickle.toml").write_text("[batches]\nmax_episodes = 1")
    with model_server() as url:
        command = ["label", "trickle", "--server", url, "--lake", "trickled"]
        command += ["--config", "trickle.toml"]
        measure(_trickle, command, range(9))
        before, _ = _size("trickled")
        early_s, early = _batch_seconds(command, 9)
        added = (_size("trickled")[0] - before) / 21e6
        what = "A batch of one 2 s episode, in CPU against `import dagster`"
        report(what, f"{early:.1f} times ({early_s:.1f} s)", "4")
        report("... such a batch's bytes", f"{added:.2f} MB", "")
        rerun_s = _cpu_seconds("-m", "flora_assets", *command)
        report("... a rerun with nothing to do, imports included", f"{rerun_s:.1f} s", "")
        measure(_fill, command, range(30, 999))
        late_s, late = _batch_seconds(command, 999)
    report("... after 1,000 batches", f"{late:.1f} times ({late_s:.1f} s)", "4")
    report("... against after 10", f"{late / early:.2f} times", "1.5")


def _write_growing(number, folder="growing"):
    write_video(f"{folder}/ep{number}.mp4", number % 256, 20, camera=number // 256)
    Path(f"{folder}/ep{number}.txt").write_text("Tidy the table.")


def growth():
    """The first batches go through `flora label` and into a manifest, the rest without Dagster."""
    Path("one.toml").write_text('labels = "outcome"\n[batches]\nmax_episodes = 1')
    Path("all.toml").write_text('name = "all"\nunit = "episodes"')
    client, lake, first = Flora("grown", config="one.toml"), Lake("grown"), 3
    with model_server() as url:
        for number in range(first):
            _write_growing(number)
        client.label("growing", server=url)
        (pinned,) = client.mix("all.toml")
        settings = load_settings(Path("one.toml"), {"models": {"url": url}})
        run, (start_bytes, start_files) = RunContext.of(settings, Progress()), _size("grown")
        for last in (30, 100, 300, 1000):
            for number in range(len(list(Path("growing").glob("*.mp4"))), last):
                _write_growing(number)
            source = Batch.load(lake, "growing-00001").dataset.source
            (plan,), _ = plan_labeling(lake, [source], settings, LabelOptions(relabel=False))
            plan.ingest(settings)
            for batch_id, steps in plan.pending().items():
                run_backlog(lake, {batch_id: steps}, [plan], settings, run)
                tidy_if_due(lake)
            (size, files), added = _size("grown"), last - first
            value = (
                f"{(size - start_bytes) / added / 1e3:.0f} KB, {(files - start_files) / added:.0f}"
            )
            report(f"A lake of {last:,} batches: bytes and files for each", value, "no growth")
    assert client.mix("all.toml", as_of="all@1", dry_run=True)[0].manifest_id == pinned.manifest_id
