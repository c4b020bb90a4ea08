"""Lakes and sources behind real APIs on loopback."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from flora_assets.lake.maintenance import compact, vacuum
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import MODEL_CALLS
from tests.sources.test_containers import write_rlds
from tests.support.painted import write_episode, write_lerobot_v3
from tests.support.processes import finish, start


def test_lake_and_source_on_s3(s3, label, query):
    lake, source = "s3://bucket/lake", "s3://bucket/my fleet/data"
    arguments = ["--only", "outcome", "--lake", lake]
    s3.put(str(write_lerobot_v3("data", [20, 30]).absolute()), source, recursive=True)
    assert label(source, *arguments) == {"outcome": 2}
    s3.put(f"{write_lerobot_v3('data', [20, 30, 10]).absolute()}/", source, recursive=True)
    assert label(source, *arguments) == {"outcome": 1}
    compact(Lake(lake), MODEL_CALLS, 2**20)
    vacuum(Lake(lake), MODEL_CALLS, retention_hours=0)
    assert query(
        "SELECT count(*) FROM outcome_rewards JOIN model_calls USING (episode_id)", lake
    ) == [(3,)]


def test_a_list_may_point_into_a_bucket(s3, label):
    s3.put(str(write_episode("data", 0, 1) / "ep0.mp4"), "bucket/a.mp4")
    Path("list.csv").write_text("id,task,video\na,Wave,s3://bucket/a.mp4\nb,Wave,s3://bucket/b.mp4")
    assert label("list.csv", "--only", "outcome") == {"outcome": 1}


def test_a_missing_bucket_is_a_message(s3, server, flora):
    assert (
        "s3://nowhere/data" in flora("label", "--no-postprocess", "s3://nowhere/data", status=1).err
    )
    write_episode("data", 0, 1)
    run = flora(
        "label",
        "--no-postprocess",
        "data",
        "--server",
        server.url,
        "--lake",
        "s3://nowhere/lake",
        status=1,
    )
    assert "Cannot use the lake" in run.err
    assert "keep to A-Z" in flora("status", "--lake", "s3://bucket/my lake", status=2).err


class Hub(BaseHTTPRequestHandler):
    """The Hugging Face Hub's routes for one dataset, served from ./data."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if "/resolve/main/" in path:
            content = Path("data", path.partition("/resolve/main/")[2]).read_bytes()
            first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
            return self.reply(content[int(first) : int(last or len(content)) + 1])
        if "/tree/main" in path:
            folder = Path("data", path.partition("/tree/main")[2].lstrip("/"))
            deep = "recursive=true" in self.path.lower()
            return self.reply([self.entry(p) for p in folder.glob("**/*" if deep else "*")])
        return self.reply({"id": "team/cups", "sha": "0" * 40})

    def entry(self, path):
        content = path.read_bytes() if path.is_file() else b""
        return {
            "type": "file" if path.is_file() else "directory",
            "path": str(path.relative_to("data")),
            "size": len(content),
            "oid": hashlib.sha1(content).hexdigest(),
        }

    def reply(self, body):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_a_dataset_on_the_hub(server, query, tmp_path):
    write_lerobot_v3("data", [20, 30])
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        env = os.environ | {
            "HF_ENDPOINT": endpoint,
            "HF_HUB_OFFLINE": "0",
            "HF_HOME": str(tmp_path / "hf"),
        }
        finish(
            start(
                "label",
                "--no-postprocess",
                "hf://datasets/team/cups",
                "--server",
                server.url,
                env=env,
            )
        )
        hub.shutdown()
    assert query(
        "SELECT episode_id, duration_s FROM episodes JOIN captions USING (episode_id) ORDER BY 1"
    ) == [("cups/0", 2), ("cups/1", 3)]


class Bucket(Hub):
    """Google Cloud Storage's routes for one public bucket, served from ./data."""

    def do_GET(self):
        url = urlsplit(self.path)
        name, query = unquote(url.path.partition("/o/")[2]), dict(parse_qsl(url.query))
        if query.get("alt") == "media":
            first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
            return self.reply(Path(name).read_bytes()[int(first) : int(last or 2**30) + 1])
        if name:
            return (
                self.reply(self.entry(Path(name))) if Path(name).is_file() else self.send_error(404)
            )
        files = (path for path in Path("data").rglob("*") if path.is_file())
        listed = [self.entry(p) for p in files if str(p).startswith(query.get("prefix", ""))]
        return self.reply({"kind": "storage#objects", "items": listed})

    def entry(self, path):
        version = {"generation": "1", "updated": "2026-01-01T00:00:00.000Z"}
        return {"name": str(path), "bucket": "oxe", "size": str(path.stat().st_size)} | version


@pytest.mark.slow
def test_a_dataset_in_google_cloud_storage(server, query):
    write_rlds()
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as bucket:
        threading.Thread(target=bucket.serve_forever, daemon=True).start()
        env = os.environ | {
            "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{bucket.server_port}",
            "FSSPEC_GS_TOKEN": "anon",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }
        arguments = ["--only", "outcome", "--no-postprocess", "--server", server.url]
        finish(start("label", "gs://oxe/data", *arguments, env=env))
        bucket.shutdown()
    assert query("SELECT count(*) FROM outcome_rewards WHERE score = 5") == [(2,)]
