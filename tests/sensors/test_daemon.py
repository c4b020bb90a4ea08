"""The real daemon and web server, on a lake in a bucket."""

import threading
from collections import Counter
from pathlib import Path

import pytest
from moto.s3.exceptions import AccessForbidden
from moto.s3.models import S3Backend

from flora_assets.lake.curation_tables import MIXTURES
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import ARRIVALS
from tests.support.painted import write_episode
from tests.support.processes import free_port, graphql, is_listening, start, wait_until
from tests.support.server import error

pytestmark = pytest.mark.whole_run

LAKE = "s3://bucket/lake"
SETTINGS = """
labels = ["captions"]
recipes = ["all.toml"]
[[sources]]
path = "data"
[models]
url = "{url}"
[batches]
max_episodes = 2
[watch]
every_s = 0
settle_s = 4
max_wait_s = 3600
curate_every_s = 0
"""
BACKFILL = """mutation { launchPartitionBackfill(backfillParams: {
    allPartitions: true,
    assetSelection: [ASSETS]
}) { ... on LaunchBackfillSuccess { backfillId } } }"""
STATUS = (
    """{ partitionBackfillOrError(backfillId: "ID") { ... on PartitionBackfill { status } } }"""
)
RUNS = "{ runsOrError { ... on Runs { results { jobName status } } } }"
ASSETS = (
    *("segments", "captions", "skills", "failure_modes", "clips", "check_results"),
    *("mixtures", "training_manifests"),
)


def upload_slowly(number, go_on):
    video = write_episode("staged", number, 2).joinpath(f"ep{number}.mp4").read_bytes()
    Path(f"data/ep{number}.txt").write_text("Wave.")
    with Path(f"data/ep{number}.mp4").open("wb", buffering=0) as file:
        for byte in video[:-1]:
            file.write(bytes([byte]))
            go_on.wait(0.2)
        file.write(video[-1:])


@pytest.mark.slow
def test_the_daemon_recovers_from_faults_and_pays_once(s3, server, query, monkeypatch):
    def failed_jobs():
        return [
            run["jobName"] for run in graphql(port, RUNS)["results"] if run["status"] == "FAILURE"
        ]

    def manifests():
        with_rows = Lake(LAKE).read(MIXTURES).sort("version")
        return with_rows["version", "clips", "unseen_batches"].rows()

    def put_object(backend, bucket, key, *rest, put=S3Backend.put_object, **options):
        is_away = server_is_back.is_set() and not storage_is_back.is_set()
        if is_away and "/skills/" in key:
            raise AccessForbidden("The storage is away.")
        return put(backend, bucket, key, *rest, **options)

    def answer(call):
        if not server_is_back.is_set() and call.episode > 1:
            return error(401, "The server is away.")
        paid.append((call.kind, call.episode))
        return None

    paid, port = [], free_port()
    uploaded, server_is_back, storage_is_back = (threading.Event() for _ in range(3))
    server.intercept = answer
    monkeypatch.setattr(S3Backend, "put_object", put_object)
    Path("flora.toml").write_text(SETTINGS.format(url=server.url))
    Path("all.toml").write_text('name = "all"\nvalidation = 0\ntemperature = 1')
    for number in range(3):
        write_episode("data", number, 2)
    threading.Thread(target=upload_slowly, args=(3, uploaded)).start()
    with Path("ui.log").open("w") as log:
        ui = start("ui", "--port", port, "--lake", LAKE, stdout=log)
    try:
        wait_until(lambda: is_listening(port) and paid)
        assert Lake(LAKE).read(ARRIVALS).height == 2, "the file that is growing must wait"
        uploaded.set()
        wait_until(manifests)
        wait_until(lambda: "label_batch" in failed_jobs())
        assert query("SELECT DISTINCT batch_id FROM check_results", LAKE) == [("data-00001",)]
        server_is_back.set()
        wait_until(lambda: "finish_batch" in failed_jobs())
        storage_is_back.set()
        wait_until(lambda: manifests()[-1][1] == 4)
        made = manifests()

        assets = ", ".join(f'{{path: ["{name}"]}}' for name in ASSETS)
        status = STATUS.replace(
            "ID", graphql(port, BACKFILL.replace("ASSETS", assets))["backfillId"]
        )
        wait_until(lambda: graphql(port, status)["status"] != "REQUESTED", 400)
        assert graphql(port, status)["status"] == "COMPLETED_SUCCESS"
    finally:
        uploaded.set()
        ui.terminate()
        ui.wait()
        print(Path("ui.log").read_text())
    assert manifests() == made
    assert made[0] in [(1, 2, []), (1, 2, ["data-00002"])]
    assert made[1:] == [(2, 4, [])]
    assert Counter(paid) == {(kind, n): 1 for kind in ("segments", "captions") for n in range(4)}
