import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from PIL import Image
from torch.utils.data import DataLoader

from flora_assets import Flora
from flora_assets.export.torch_data import ClipDataset
from tests.support.painted import (
    edit_info,
    read_mark,
    write_episode,
    write_lerobot_v2,
    write_lerobot_v3,
)
from tests.support.truth import Truth


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def labeled(server, label, flora):
    def run(source):
        for number in range(2):
            server.truths[number] = Truth(6, [(0.5, 4), (2, 3), (5, 6)], [(1, 2, 1), (2, 3, 2)])
        server.intercept = lambda call: (
            f"Lift <{server.truthful(call).split()[1]}> --> & go."
            if call.kind == "captions"
            else None
        )
        label(source, postprocess=True)
        Path("r.toml").write_text(
            """name = "second"\nwhere = "episode_id LIKE '%1'"\nvalidation = 0"""
        )
        flora("mix", "r.toml")

    return run


def test_lerobot_gets_one_subtask_at_a_time_and_cumulative_progress(labeled, flora):
    root = write_lerobot_v3("data", [60, 60])
    edit_info(root, lambda info: info["features"].update(subtask_index={"dtype": "int64"}))
    rows = root / "data/chunk-000/file-000.parquet"
    pl.read_parquet(rows).with_columns(subtask_index=7).write_parquet(rows)
    labeled(root)
    before = contents("data")
    assert (
        "source_subtask_index"
        in flora("export", "lerobot", "--out", "out", "--manifest", "second").err
    )
    assert contents("data") == before
    assert Path("out/meta/tasks.parquet").read_bytes() == before[Path("data/meta/tasks.parquet")]
    frames = pl.read_parquet("out/data/chunk-000/file-000.parquet")
    assert frames["language_persistent"].list.len().to_list() == [0] * 60 + [6] * 60
    assert [
        (row["timestamp"], row["content"][:8]) for row in frames["language_persistent"][-1]
    ] == [
        (0, "Task 1"),
        (0.5, "Lift <0>"),
        (2, "Lift <1>"),
        (3, "Lift <0>"),
        (4, "Task 1"),
        (5, "Lift <2>"),
    ]
    features = json.loads(Path("out/meta/info.json").read_text())["features"]
    assert "subtask_index" not in {*features, *frames.columns}
    assert set(frames["source_subtask_index"]) == {7}
    assert features["language_events"]["dtype"] == "language"
    scores = pq.read_table("out/scores/flora.parquet").to_pylist()
    assert [(row["index"], row["flora.quality"]) for row in scores[10:40:10]] == [
        (70, 1),
        (80, 2),
        (90, 3),
    ]
    assert scores[30]["flora.progress"] == pytest.approx(1.5 / 6)

    assert "already there" in flora("export", "lerobot", "--out", "out", status=2).err
    assert "inside the source" in flora("export", "jsonl", "--out", "data/a.jsonl", status=2).err
    assert "use the lerobot format" in flora("export", "groot", "--out", "v2", status=2).err

    dataset = ClipDataset("flora-lake", "second", frames=2, size=(128, 96))
    (batch,) = DataLoader(dataset, 3, num_workers=1)
    assert batch["video"].shape == (3, 2, 3, 96, 128)
    Image.fromarray(batch["video"][2, 1].permute(1, 2, 0).numpy()).save("frame.png")
    assert read_mark(Path("frame.png").read_bytes()) == (1, 57, 0)
    drawn = np.bincount(list(dataset.sampler(samples=5000))) / 5000
    assert drawn == pytest.approx(np.array([3.5, 1, 1]) / 5.5, abs=0.02)

    write_lerobot_v3("data", [60, 50])
    assert "data/1 has changed" in flora("export", "lerobot", "--out", "late", status=1).err
    assert not Path("late").exists()


def test_groot_and_the_plain_formats(labeled, flora):
    labeled(write_lerobot_v2("data", [60, 60]))
    flora("export", "groot", "--out", "groot", "--link")
    rows = [json.loads(line) for line in Path("groot/meta/episodes.jsonl").read_text().splitlines()]
    assert [(each["start"], each["end"]) for each in rows[0]["sub_tasks"]] == [
        (5, 40),
        (20, 30),
        (50, 60),
    ]
    assert "sub_tasks" not in Path("data/meta/episodes.jsonl").read_text()
    own = [{"start": 0, "end": 9, "text": "The source's own"}]
    listed = pl.read_ndjson("data/meta/episodes.jsonl").to_dicts()
    listed[1]["sub_tasks"] = own
    Path("data/meta/episodes.jsonl").write_text("\n".join(map(json.dumps, listed)))
    assert "source_sub_tasks" in flora("export", "groot", "--out", "g", "--manifest", "second").err
    first, second = map(json.loads, Path("g/meta/episodes.jsonl").read_text().splitlines())
    assert (first["sub_tasks"], second["source_sub_tasks"]) == ([], own)
    Path("copy").mkdir()
    Path("groot").rename("copy/data")
    assert (
        flora("eval", "segments", "--references", "copy/data", "--format", "json").json()["f1@0.75"]
        == 1
    )

    flora("export", "episodes", "--out", "lists", "--manifest", "second@1")
    assert [Path(f"lists/data/{s}.json").read_text() for s in ("train", "validation")] == [
        "[1]",
        "[]",
    ]
    flora("export", "parquet", "--out", "m.parquet", "--manifest", "second")
    flora("export", "jsonl", "--out", "m.jsonl", "--manifest", "second")
    assert pl.read_parquet("m.parquet").to_dicts() == pl.read_ndjson("m.jsonl").to_dicts()
    assert pl.read_parquet("m.parquet")["source_uri"][0].endswith("episode_000001.mp4")
    assert (
        "The latest are second@1"
        in flora("export", "jsonl", "--out", "x", "--manifest", "first", status=2).err
    )


def test_webvtt_keeps_text_as_text_and_files_in_their_folder(labeled, flora):
    write_episode("videos", 1, 6)
    Path("list.csv").write_text("id,task,video\n../../up1,Wave,videos/ep1.mp4")
    labeled("list.csv")
    flora("export", "webvtt", "--out", "cues")
    ((path, text),) = contents("cues").items()
    assert path == Path("cues/list/%2E.%2F..%2Fup1.vtt")
    assert text.startswith(
        b"WEBVTT\n\n00:00:00.500 --> 00:00:04.000\nLift &lt;0&gt; --&gt; &amp; go.\n\n"
    )


READ_BACK = """
import json, sys
from lerobot.datasets.language_render import active_at
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.datasets.scores import load_scores
from lerobot.rewards.sarm.rabc import RABCWeights

dataset = LeRobotDataset("local/out", root="out", video_backend="pyav")
scores, seen = load_scores(dataset, "flora", download=False), []
RABCWeights(dataset, "flora", "flora.progress", device="cpu")
for index in map(int, sys.argv[1:]):
    frame = dataset[index]
    time, rows = float(frame["timestamp"]), frame["language_persistent"]
    subtask = active_at(time, persistent=rows, style="subtask")
    seen.append([frame["task"], subtask["content"], float(scores[index]["flora.progress"])])
print(json.dumps(seen))
"""


@pytest.mark.skipif("LEROBOT_PYTHON" not in os.environ, reason="`make test-lerobot`")
def test_the_real_lerobot_reads_an_export_of_real_footage(server, label, flora, footage, query):
    def answer(call):
        if call.kind == "segments":
            rows = [(60, 120), (140, 200)] if "Valid range: [40," in call.text else []
            return json.dumps(
                {"segments": [{"s": s, "e": e, "lo": False, "ro": False} for s, e in rows]}
            )
        if call.kind == "captions":
            return "Place the bread." if "BEFORE" in call.text else "Pick up the bread."
        if call.kind != "dense":
            return None
        origin = float(re.search(r"begins at (\S+) s", call.text)[1])
        digits = "".join("1" if 2 <= origin + 0.5 * step < 4 else "3" for step in range(32))
        return f"Worst: 1\nQuality:\n{digits}"

    server.looks, server.intercept = False, answer
    label(footage / "v30-robomind-ur", postprocess=True)
    flora("export", "lerobot", "--out", "out")
    frames = [0, 29, 30, 90, 119, 120, 150, 239, 386]
    run = subprocess.run(
        [os.environ["LEROBOT_PYTHON"], "-c", READ_BACK, *map(str, frames)],
        env=os.environ | {"HF_HOME": str(Path("hf").absolute())},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    tasks, subtasks, progress = zip(*json.loads(run.stdout.splitlines()[-1]), strict=True)
    ((task,),) = query("SELECT task FROM episodes")
    pick, place = "Pick up the bread.", "Place the bread."
    assert set(tasks) == {task}
    assert subtasks == (task, task, pick, pick, pick, task, place, place, task)
    normal_frames = [frame - min(max(frame - 60, 0), 60) for frame in frames]
    assert progress == pytest.approx([count / 387 for count in normal_frames], abs=0.015)


@pytest.mark.parametrize(
    ("kind", "write"), [("groot", write_lerobot_v2), ("lerobot", write_lerobot_v3)]
)
def test_no_copy_is_made_of_a_dataset_with_a_forgotten_episode(flora, label, kind, write):
    def refusal(*flags):
        told = flora("export", kind, "--out", "out", *flags, status=1)
        assert not Path("out").exists()
        return " ".join(told.err.split())

    root = write("data", [20, 21])
    edit_info(root, lambda info: info.update(total_episodes=1))  # As in a subset of a dataset.
    label(root, "--only", "captions", postprocess=True)
    flora("lake", "forget", "data/1", "--yes")
    assert re.search("has forgotten: 1. .*`flora export trainset`", refusal())
    label(root, "--only", "captions", "--name", "again", status=3, postprocess=True)
    assert "has forgotten: 1." in refusal("--dataset", "again")


def test_a_renumbered_source_keeps_its_labels_after_a_forgetting(flora, label, query):
    root = write_lerobot_v2("data", [20, 21, 22])
    label(root, "--only", "captions")
    flora("lake", "forget", "data/1", "--yes")

    videos = root / "videos/chunk-000/observation.images.cam_high"
    (videos / "episode_000002.mp4").replace(videos / "episode_000001.mp4")
    last = pl.read_parquet(root / "data/chunk-000/episode_000002.parquet")
    last.with_columns(episode_index=1).write_parquet(root / "data/chunk-000/episode_000001.parquet")
    (root / "data/chunk-000/episode_000002.parquet").unlink()
    first, _, third = map(json.loads, (root / "meta/episodes.jsonl").read_text().splitlines())
    pl.DataFrame([first, third | {"episode_index": 1}]).write_ndjson(root / "meta/episodes.jsonl")
    edit_info(root, lambda info: info.update(total_episodes=2, total_frames=42))
    assert Flora().scan(root).ok
    assert query("SELECT DISTINCT episode_id FROM captions ORDER BY 1") == [
        ("data/0",),
        ("data/1",),
    ]
