"""What each batch costs, how a lake grows, and many writers on one bucket."""

import os
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measure import flora, measure, report
from benchmarks.server import model_server
from flora_assets import Flora
from flora_assets.catalog.batch import Batch
from flora_assets.catalog.opening import create_lake
from flora_assets.core.progress import Progress
from flora_assets.core.storage import filesystem
from flora_assets.inference.answers import CallLog
from flora_assets.inference.context import RunContext
from flora_assets.labels.settings import load_settings
from flora_assets.lake.leases import lease
from flora_assets.lake.spool import Spool
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import MODEL_CALLS
from flora_assets.pipeline.label import run_batch
from flora_assets.pipeline.plan import LabelOptions, plan_labeling
from flora_assets.pipeline.tidying import tidy_if_due
from tests.support.painted import write_episode, write_video
from tests.support.processes import free_port, is_listening, running, wait_until

WRITERS, CALLS_EACH = 64, 200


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
        write_episode("trickle", number, 2)
        flora(*command)


def trickle():
    with model_server() as url:
        command = ["label", "trickle", "--server", url, "--lake", "trickled"]
        batch_s = measure(_trickle, command, range(1, 6), warm_up=(command, [0])).cpu_s / 5
        before, _ = _size("trickled")
        measure(_trickle, command, range(6, 11))
        rerun_s = _cpu_seconds("-m", "flora_assets", *command)
    unit = _cpu_seconds("-c", "import dagster")
    for what, seconds in (("A batch of one 2 s episode", batch_s), ("A rerun", rerun_s)):
        value = f"{seconds / unit:.1f} times ({seconds:.1f} s)"
        report(f"{what}, in CPU against `import dagster`", value, "1.5")
    report("... such a batch's bytes", f"{(_size('trickled')[0] - before) / 5e6:.2f} MB", "")


def _write_growing(number):
    write_video(f"growing/ep{number}.mp4", number % 256, 10, camera=number // 256)
    Path(f"growing/ep{number}.txt").write_text("Tidy the table.")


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
                run_batch(Batch.load(lake, batch_id), steps, run)
                tidy_if_due(lake)
            (size, files), added = _size("grown"), last - first
            value = (
                f"{(size - start_bytes) / added / 1e3:.0f} KB, {(files - start_files) / added:.0f}"
            )
            report(f"A lake of {last:,} batches: bytes and files for each", value, "no growth")
    assert client.mix("all.toml", as_of="all@1", dry_run=True)[0].manifest_id == pinned.manifest_id


def _write_calls(number):
    lake, name = Lake("s3://bucket/lake"), f"batch{number}"
    with lease(lake, name), CallLog(lake, None, Spool(lake, name)).saving() as log:
        for call in range(CALLS_EACH):
            log.add({"batch_id": name, "request_key": f"{number}.{call}", "attempt": 1})
            time.sleep(0.1)
        return time.perf_counter()


def _write_together(port):
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy")
    os.environ |= keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_REGION": "us-east-1"}
    filesystem("s3://bucket").mkdir("bucket")
    lake = create_lake("s3://bucket/lake")
    with ThreadPoolExecutor(WRITERS) as threads:
        first_commit_at = min(threads.map(_write_calls, range(WRITERS)))
    rate = lake.delta(MODEL_CALLS).version() / (time.perf_counter() - first_commit_at)
    keys = lake.read(MODEL_CALLS)["request_key"]
    value = f"{WRITERS * CALLS_EACH - keys.n_unique()} lost, {len(keys) - keys.n_unique()} doubled"
    report(f"{WRITERS} writers on the S3 API, {WRITERS * CALLS_EACH:,} calls", value, "none")
    report("... commits a second, when all commit at once", f"{rate:.1f}", "")


def writers():
    port = free_port()
    with running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], "moto.log"):
        wait_until(lambda: is_listening(port))
        measure(_write_together, port)
