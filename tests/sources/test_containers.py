"""Formats that store frames one by one, each written with its own library."""

import io
import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mcap_ros2.writer import Writer
from PIL import Image

from flora_assets.errors import EpisodeError
from tests.support.builders import discover, jpegs_at, marks_at, probed
from tests.support.painted import Mark, edit_info, paint, write_lerobot_v3

IMAGE_MESSAGE = f"""std_msgs/Header header
string format
uint8[] data
{"=" * 80}
MSG: std_msgs/Header
builtin_interfaces/Time stamp
string frame_id
"""
EPOCH = 1_780_000_000


def encode(pixels, form="JPEG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), form)
    return file.getvalue()


def frames(episode, count, camera=0):
    return np.stack([paint(Mark(episode, frame, camera)) for frame in range(count)])


def write_parquet_images(root="data"):
    camera = "observation.images.cam_high"
    write_lerobot_v3(root, [12, 30])
    edit_info(root, lambda info: info["features"][camera].update(dtype="image"))
    path = f"{root}/data/chunk-000/file-000.parquet"
    images = [{"bytes": encode(f, "PNG"), "path": None} for f in (*frames(0, 12), *frames(1, 30))]
    pq.write_table(pq.read_table(path).append_column(camera, pa.array(images)), path, 8)
    return path


def write_aloha(path="data/episode_1.hdf5", pictures=None, *, compress=False):
    Path(path).parent.mkdir(exist_ok=True)
    pictures = frames(1, 30) if pictures is None else pictures
    with h5py.File(path, "w") as root:
        root.attrs.update(sim=False, task="Task 1", fps=10)
        root["observations/qpos"] = np.zeros((30, 14))
        if compress:
            jpegs = [encode(picture) for picture in pictures]
            root["compress_len"] = lengths = [len(jpeg) for jpeg in jpegs]
            pictures = [np.frombuffer(jpeg.ljust(max(lengths), b"\0"), np.uint8) for jpeg in jpegs]
        root["observations/images/cam_high"] = pictures
    return path


def write_robomimic(path="data/lift.hdf5"):
    Path(path).parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as root:
        for episode in (0, 1):
            demo = root.create_group(f"data/demo_{episode}")
            demo.attrs["ep_meta"] = json.dumps({"lang": f"Task {episode}"})
            demo["obs/agentview_image"] = frames(episode, 30)
            demo["obs/agentview_depth"] = np.zeros((30, 96, 128, 1), np.float32)
            demo["obs/robot0_eef_pos"] = np.zeros((30, 3))
        root["data"].attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 10}})
    return path


def write_mcap(path="data/run.mcap", cameras=(("/cam_high/compressed", 0, 10, 30),), clock=EPOCH):
    """A camera is its topic, first time, rate and frame count. `clock` is the headers' zero."""
    Path(path).parent.mkdir(exist_ok=True)
    with Writer(path) as writer:
        image = writer.register_msgdef("sensor_msgs/msg/CompressedImage", IMAGE_MESSAGE)
        text = writer.register_msgdef("std_msgs/msg/String", "string data")
        writer.write_message("/task", text, {"data": "Task 1"}, EPOCH * 10**9)
        for camera, (topic, first, rate, count) in enumerate(cameras):
            for number, picture in enumerate(frames(1, count, camera)):
                taken = round((first + number / rate) * 1e9)
                stamp = {"sec": clock + taken // 10**9, "nanosec": taken % 10**9}
                message = {"header": {"stamp": stamp}, "format": "jpeg", "data": encode(picture)}
                writer.write_message(topic, image, message, EPOCH * 10**9 + taken + 20_000_000)
    return path


def write_rlds(path="data/cups-train.tfrecord-00000-of-00001"):
    from tfrecord import TFRecordWriter

    Path(path).parent.mkdir(exist_ok=True)
    writer = TFRecordWriter(path)
    for episode in (0, 1):
        depth = encode(np.zeros((96, 128), np.uint16), "PNG")
        writer.write(
            {
                "steps/observation/image": ([encode(f) for f in frames(episode, 30)], "byte"),
                "steps/observation/range": ([depth] * 30, "byte"),
                "steps/language_instruction": ([f"Task {episode}".encode()] * 30, "byte"),
                "episode_metadata/operator": (b"op-7", "byte"),
            }
        )
    writer.close()
    return path


FORMATS = {
    "1": write_parquet_images,
    "episode_1": write_aloha,
    "lift/demo_1": write_robomimic,
    "run": write_mcap,
    "train-00000/1": write_rlds,
}
each_format = pytest.mark.parametrize(("key", "write"), FORMATS.items(), ids=list(FORMATS))


@each_format
def test_an_episode_has_its_own_frames_times_and_task(key, write):
    write()
    episode = discover("data", fps=10 if write is write_rlds else None)[0][key]
    recording = probed(episode)
    assert (episode.task, len(episode.tracks), recording.clock.duration) == ("Task 1", 1, 3_000_000)
    assert marks_at(recording, [0, 1.7, 9]) == [Mark(1, 0), Mark(1, 17), Mark(1, 29)]


@each_format
def test_a_cut_off_file_fails_by_name(key, write):
    path = Path(write())
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert path.name in list(discover("data")[0].values())[-1].error


def test_they_are_labeled_and_a_rerun_opens_none(label, query, monkeypatch):
    write_aloha("aloha/1.h5", compress=True)
    write_mcap("ros/run.mcap")
    write_rlds("rlds/cups-val.tfrecord-00000-of-00001")
    label("aloha", "ros", "rlds", "--only", "outcome")
    assert query(
        "SELECT episode_id, duration_s, metadata->>'operator', year(recorded_at) "
        "FROM episodes JOIN outcome_rewards USING (episode_id) WHERE score = 5 ORDER BY 1"
    ) == [
        ("aloha/1", 3, None, None),
        ("rlds/val-00000/0", 6, "op-7", None),
        ("rlds/val-00000/1", 6, "op-7", None),
        ("ros/run", 3, None, 2026),
    ]
    for module in ("hdf5", "ros_messages", "rlds"):
        monkeypatch.delattr(f"flora_assets.sources.{module}.open_file")
    assert label("aloha", "ros", "rlds", "--only", "outcome") == {}


@pytest.mark.parametrize("clock", [EPOCH, 0], ids=["stamped", "a clock of its own"])
def test_unsynchronised_cameras_show_the_same_moment(clock):
    cameras = [("/cam_high/compressed", 0, 10, 30), ("/left_wrist/compressed", 0.5, 4, 10)]
    write_mcap(cameras=cameras, clock=clock)
    recording = probed(discover("data")[0]["run"])
    assert [camera.role for camera in recording.cameras] == ["main", "left_wrist"]
    assert marks_at(recording, [0, 1, 2], 1) == [Mark(1, 0, 1), Mark(1, 2, 1), Mark(1, 6, 1)]


@pytest.mark.parametrize(
    ("compress", "bgr", "red"), [(False, None, 0), (True, None, 2), (True, False, 0)]
)
def test_alohas_jpegs_have_red_and_blue_swapped(compress, bgr, red):
    write_aloha(pictures=np.full((2, 96, 128, 3), (255, 0, 0), np.uint8), compress=compress)
    (jpeg,) = jpegs_at(probed(discover("data", bgr=bgr)[0]["episode_1"]), [0])
    assert np.argmax(Image.open(io.BytesIO(jpeg)).getpixel((5, 5))) == red


@pytest.mark.parametrize("shape", [(9, 9000, 9000, 3), (500_000, 8, 8, 3)], ids=["wide", "long"])
def test_frames_past_a_limit_are_refused_unread(shape):
    with h5py.File("huge.h5", "w") as root:
        root.attrs["fps"] = 10
        root.create_dataset("observations/images/top", shape, np.uint8, chunks=True)
    with pytest.raises(EpisodeError, match="over the limit"):
        probed(discover("huge.h5")[0]["huge"])


def test_a_missing_extra_is_named(flora, monkeypatch):
    write_aloha()
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "needs the 'hdf5' extra" in flora("label", "--no-postprocess", "data", status=1).err


def test_real_rlds(server, flora, query, footage):
    server.looks = False
    run = flora(
        "label",
        "--no-postprocess",
        footage / "rlds-bridge",
        "--only",
        "outcome",
        "--server",
        server.url,
    )
    assert "no frame rate, so 5 is assumed" in run.out
    assert query("SELECT count(*), count(*) FILTER (status = 'ok') FROM episodes") == [(50, 50)]
    assert query("SELECT count(*) > 0 FROM outcome_rewards WHERE status = 'ok'") == [(True,)]
