"""Zarr, signals beside videos, Isaac Lab and DROID, and metadata that is bad for one episode."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest
import zarr
from imagecodecs.numcodecs import Jpegxl, register_codecs
from tfrecord import TFRecordWriter

from flora_assets.export.trainset.rows import read_rows
from tests.sources.test_containers import encode, frames
from tests.support.builders import discover, marks_at, probed
from tests.support.painted import Mark, write_lerobot_v2, write_lerobot_v3, write_video
from tests.support.recorded import ROWS, take

COMMAND, STATE = take(0)


def write_buffer(path, ends, version=2, **arrays):
    root = zarr.open_group(path, mode="w", zarr_format=version)
    root.create_array("meta/episode_ends", data=np.array(ends))
    for name, values in arrays.items():
        options = {"chunks": (1, *values.shape[1:]), "compressors": Jpegxl(level=99)}
        root.create_array(f"data/{name}", data=values, **options if name == "camera0_rgb" else {})


@pytest.mark.parametrize("kind", ["UMI", "Push-T", "version 3"])
def test_a_replay_buffer_gives_each_episode_its_frames_and_rows(kind):
    register_codecs(verbose=False)
    pictures = np.concatenate([frames(0, 20), frames(1, 40)])
    camera = {"camera0_rgb": pictures} if kind == "UMI" else {"img": pictures.astype(np.float32)}
    others = {"action": COMMAND, "state": STATE, "robot0_demo_start_pose": 0 * STATE}
    write_buffer(path := "cups.zarr", [20, 60], 3 if kind == "version 3" else 2, **camera, **others)
    if kind == "UMI":
        path = shutil.make_archive(path, "zip", path)
    recording = probed(discover(path, fps=10)[0]["1"])
    assert marks_at(recording, [0, 3.9]) == [Mark(1, 0), Mark(1, 39)]
    columns = read_rows(recording).columns
    assert columns["action"] == pytest.approx(COMMAND[20:], abs=1e-4)
    assert columns["observation.state"] == pytest.approx(STATE[20:], abs=1e-4)


def test_diffusion_policys_videos_beside_the_buffer_are_paired_by_time():
    stamps = 1.7e9 + np.arange(ROWS) / 10
    write_buffer("push/replay_buffer.zarr", [ROWS], action=COMMAND, timestamp=stamps)
    Path("push/videos/0").mkdir(parents=True)
    write_video("push/videos/0/1.mp4", 0, 3 * ROWS, fps=30)
    rows = read_rows(probed(discover("push")[0]["replay_buffer/0"]))
    assert rows.columns["action"][::3] == pytest.approx(COMMAND, abs=1e-4)


def test_raw_droid_is_one_episode_at_the_robots_rate():
    (folder := Path("lab/success/run/recordings/MP4")).mkdir(parents=True)
    for camera, name in enumerate(("222", "111", "222-stereo")):
        write_video(folder / f"{name}.mp4", 3, ROWS, fps=60, camera=camera)
    facts = {"wrist_cam_serial": "111", "ext1_cam_serial": "222", "success": True}
    Path("lab/success/run/metadata_a.json").write_text(json.dumps(facts | {"current_task": "Pour"}))
    with h5py.File("lab/success/run/trajectory.h5", "w") as root:
        root["action/joint_position"], root["action/robot_state/joint_positions"] = COMMAND, STATE
        root["observation/robot_state/joint_positions"] = STATE
    (episode,) = discover("lab")[0].values()
    assert (episode.key, episode.task, episode.metadata["success"]) == ("success/run", "Pour", True)
    assert [(t.camera, t.role) for t in episode.tracks] == [
        ("exterior_1", "main"),
        ("wrist", "wrist"),
    ]
    assert marks_at(recording := probed(episode), [2]) == [Mark(3, 30)]
    assert read_rows(recording).columns["action"] == pytest.approx(COMMAND, abs=1e-4)


def test_agibots_three_trees_are_joined():
    for folder in ("observations/327/648/videos", "proprio_stats/327/648", "task_info"):
        Path("world", folder).mkdir(parents=True)
    for camera in ("head_color", "hand_left_color"):
        write_video(f"world/observations/327/648/videos/{camera}.mp4", 0, ROWS)
    Path("world/task_info/task_327.json").write_text('[{"episode_id": 648, "task_name": "Fold"}]')
    with h5py.File("world/proprio_stats/327/648/proprio_stats.h5", "w") as root:
        root["action/joint/position"], root["state/joint/position"] = COMMAND, STATE
        root["action/joint/index"], root["state/joint/velocity"] = np.arange(ROWS), STATE
        root["state/effector/force"] = np.empty(0)
    (episode,) = discover("world")[0].values()
    columns = read_rows(probed(episode)).columns
    assert episode.task == "Fold"
    assert columns["action"] == pytest.approx(COMMAND, abs=1e-4)
    assert columns["observation.state"] == pytest.approx(STATE, abs=1e-4)


@pytest.mark.parametrize("suffix", ["npz", "parquet", "csv"])
def test_a_file_of_a_videos_name_holds_its_signals(suffix):
    write_video("take.mp4", 0, ROWS)
    flat = {
        f"{n}_{i}": v[:, i] for n, v in (("Action", COMMAND), ("state", STATE)) for i in range(4)
    }
    {
        "npz": lambda: np.savez("take.npz", action=COMMAND, state=STATE),
        "parquet": lambda: pl.DataFrame({"action": COMMAND, "state": STATE}).write_parquet(
            "take.parquet"
        ),
        "csv": lambda: pl.DataFrame(flat).write_csv(
            "take.csv", separator=";", decimal_comma=True, include_bom=True
        ),
    }[suffix]()
    columns = read_rows(probed(discover(".")[0]["take"])).columns
    assert columns["action"] == pytest.approx(COMMAND, abs=1e-4)
    assert columns["observation.state"] == pytest.approx(STATE, abs=1e-4)


def test_isaac_labs_state_is_the_robots_alone():
    with h5py.File("lab.hdf5", "w") as root:
        demo = root.create_group("data/demo_0")
        root["data"].attrs["env_args"] = json.dumps({"sim_args": {"dt": 0.01, "decimation": 5}})
        demo["obs/table_cam"], demo["obs/joint_pos"], demo["actions"] = (
            frames(0, ROWS),
            STATE,
            COMMAND,
        )
        demo["obs/actions"] = demo["states/rigid_object/cube/root_pose"] = 0 * STATE
        demo["initial_state/articulation/robot/joint_position"] = STATE[:1]
        root["data/demo_1/actions"] = COMMAND
    episodes = discover("lab.hdf5")[0]
    recording = probed(episodes["lab/demo_0"])
    assert recording.clock.fps == pytest.approx(20)
    assert read_rows(recording).columns["observation.state"] == pytest.approx(STATE, abs=1e-4)
    assert "demo_1 has no color frames" in episodes["lab/demo_1"].error


def test_droids_success_and_other_instructions():
    writer = TFRecordWriter("droid-train.tfrecord-00000-of-00001")
    for verdict, texts in (("success", [b"Pour", b"Tip"]), ("failure", [b"", b"Wipe"])):
        record = {
            "episode_metadata/file_path": (f"/lab/{verdict}/a/trajectory.h5".encode(), "byte")
        }
        record["steps/observation/image"] = [encode(each) for each in frames(0, 2)], "byte"
        for name, text in zip(("", "_2"), texts, strict=True):
            record[f"steps/language_instruction{name}"] = [text] * 2, "byte"
        writer.write(record)
    writer.close()
    found = [
        (e.task, e.metadata["success"], e.metadata.get("other_instructions"))
        for e in discover(".")[0].values()
    ]
    assert found == [("Pour", True, ["Tip"]), ("Wipe", False, None)]


@pytest.mark.parametrize("column", ["length", "data/file_index"])
def test_one_episodes_bad_pointer_refuses_only_that_one(column):
    (path,) = write_lerobot_v3("data", [12, 13, 14]).glob("meta/episodes/*/*")
    bad = pl.when(episode_index=1).then(float("nan")).otherwise(column).alias(column)
    pl.read_parquet(path).with_columns(bad).write_parquet(path)
    episodes = discover("data")[0]
    assert f"episode 1 has the {column} nan" in episodes["1"].error
    assert marks_at(probed(episodes["2"]), [0]) == [Mark(2, 0)]


def test_one_damaged_line_of_the_list_refuses_only_its_episode():
    path = write_lerobot_v2("data", [12, 13, 14]) / "meta/episodes.jsonl"
    first, second, third = path.read_text().splitlines()
    path.write_text(f"{first}\n{second[:20]}\n{third}")
    errors = {key: episode.error for key, episode in discover("data")[0].items()}
    assert errors == {
        "0": None,
        "2": None,
        "1": "data/meta/episodes.jsonl: line 2 is not valid JSON Lines",
    }
