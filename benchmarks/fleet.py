"""One lake at the paper's rate: many writers on a real S3 server."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from benchmarks.measure import measure, report
from flora_assets.catalog.opening import create_lake
from flora_assets.core.storage import filesystem
from flora_assets.inference.answers import CallLog
from flora_assets.lake.leases import lease
from flora_assets.lake.spool import Spool
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import MODEL_CALLS
from tests.support.processes import TOOLS, running, wait_until

WRITERS, CALLS_EACH = 260, 100
NEEDED_PER_S = WRITERS / 1200 + 3 * 2400 / 86_400
"""Each run commits every 20 minutes, and as each of a batch's three model ops ends."""


def _write_calls(number, finish_at):
    lake, name = Lake("s3://bucket/lake"), f"batch{number}"
    with lease(lake, name), CallLog(lake, None, Spool(lake, name)).saving() as log:
        for call in range(CALLS_EACH):
            log.add({"batch_id": name, "request_key": f"{number}.{call}", "attempt": 1})
            time.sleep(0.1)
        time.sleep(max(0, finish_at - time.time()))


def _has_bucket():
    with suppress(OSError):
        filesystem("s3://bucket").mkdirs("bucket", exist_ok=True)
        filesystem("s3://bucket").pipe_file("bucket/ready", b"yes")
        return True
    return False


def _write_together(port):
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy")
    os.environ |= keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_REGION": "us-east-1"}
    wait_until(_has_bucket)
    lake, finish_at = create_lake("s3://bucket/lake"), time.time() + 45
    with ThreadPoolExecutor(WRITERS) as threads:
        list(threads.map(_write_calls, range(WRITERS), [finish_at] * WRITERS))
    rate = lake.delta(MODEL_CALLS).version() / (time.time() - finish_at)
    keys = lake.read(MODEL_CALLS)["request_key"]
    value = f"{WRITERS * CALLS_EACH - keys.n_unique()} lost, {len(keys) - keys.n_unique()} doubled"
    report(f"{WRITERS} writers on SeaweedFS, {WRITERS * CALLS_EACH:,} calls", value, "none")
    value = f"{rate:.2f}, or {rate / NEEDED_PER_S:.1f} times the need"
    report("... commits a second, when all commit at once", value, "2")


def writers():
    # Each part also listens 10,000 above its port.
    first = random.randrange(12_000, 20_000, 10)
    parts = ("s3", "master", "volume", "filer")
    ports = [f"-{part}.port={first + number}" for number, part in enumerate(parts)]
    Path("bucket").mkdir()
    command = [TOOLS / "s3/bin/weed", "server", "-s3", "-dir=bucket", "-master.telemetry=false"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0", *ports]
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy")
    with running(command, "weed.log", env=os.environ | keys):
        measure(_write_together, first)
