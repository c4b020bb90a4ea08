"""MCAP files as recorders write them, each made with its own library."""

import base64
import json
import tracemalloc
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from foxglove_schemas_protobuf.RawImage_pb2 import RawImage
from mcap.writer import Writer
from mcap_protobuf.writer import Writer as ProtobufWriter
from mcap_ros2.writer import Writer as Ros2Writer

from tests.sources.test_containers import EPOCH, IMAGE_MESSAGE, encode, frames, write_mcap
from tests.support.builders import color_at, discover, marks_at, probed
from tests.support.painted import Mark

RAW_MESSAGE = IMAGE_MESSAGE.replace(
    "string format",
    "uint32 height\nuint32 width\nstring encoding\nuint8 is_bigendian\nuint32 step",
)
ROS1_MESSAGE = f"""Header header
string format
uint8[] data
{"=" * 80}
MSG: std_msgs/Header
uint32 seq
time stamp
string frame_id
"""


def at(number):
    return EPOCH * 10**9 + number * 10**8


def write_ros2(schema, definition, messages, path="run.mcap", first=0):
    with Ros2Writer(str(path)) as writer:
        registered = writer.register_msgdef(f"sensor_msgs/msg/{schema}", definition)
        for number, message in enumerate(messages, first):
            writer.write_message("/camera", registered, message, at(number))


def write_protobuf(messages):
    with ProtobufWriter("run.mcap") as writer:
        for number, message in enumerate(messages):
            writer.write_message("/camera", message, at(number))


def write_plain(schema, encodings, definition, payloads, **options):
    with Path("run.mcap").open("wb") as file:
        writer = Writer(file, **options)
        writer.start()
        registered = writer.register_schema(schema, encodings[0], definition.encode())
        channel = writer.register_channel("/camera", encodings[1], registered)
        for number, payload in enumerate(payloads):
            writer.add_message(channel, at(number), payload, at(number))
        writer.finish()


def raw(picture, encoding, padding=0):
    height, width = picture.shape[:2]
    rows = np.pad(picture.reshape(height, -1), [(0, 0), (0, padding)])
    size = {"height": height, "width": width, "step": rows.shape[1]}
    return size | {"encoding": encoding, "data": rows.tobytes()}


def packets(codec, count=12):
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = 128, 96, "yuv420p"
    encoder.time_base = Fraction(1, 10)
    settings = "log-level=none:keyint=4:min-keyint=4:bframes=0:open-gop=0:repeat-headers=1"
    encoder.options = {f"{codec.removeprefix('lib')}-params": settings}
    pictures = [av.VideoFrame.from_ndarray(each, "rgb24") for each in frames(1, count)]
    for number, picture in enumerate(pictures):
        picture.pts = number
    return [bytes(packet) for each in [*pictures, None] for packet in encoder.encode(each)]


def ros1(jpeg):
    return bytes(16) + b"".join(len(x).to_bytes(4, "little") + x for x in (b"jpeg", jpeg))


def as_json(jpeg):
    return json.dumps({"format": "jpeg", "data": base64.b64encode(jpeg).decode()}).encode()


WRITERS = {
    "raw": lambda p: write_ros2("Image", RAW_MESSAGE, [raw(each, "rgb8", 5) for each in p]),
    "gray": lambda p: write_ros2("Image", RAW_MESSAGE, [raw(x[..., 0], "mono8") for x in p]),
    "h264 in CompressedImage": lambda p: write_ros2(
        "CompressedImage",
        IMAGE_MESSAGE,
        [{"format": "h264", "data": x} for x in packets("libx264")],
    ),
    "Foxglove's h265": lambda p: write_protobuf(
        CompressedVideo(format="h265", data=packet) for packet in packets("libx265")
    ),
    "Foxglove's jpeg": lambda p: write_protobuf(
        CompressedImage(format="jpeg", data=encode(each)) for each in p
    ),
    "Foxglove's raw": lambda p: write_protobuf(RawImage(**raw(each, "bgr8")) for each in p),
    "Foxglove's JSON": lambda p: write_plain(
        "foxglove.CompressedImage", ("jsonschema", "json"), "{}", [as_json(encode(x)) for x in p]
    ),
    "ROS 1": lambda p: write_plain(
        "sensor_msgs/CompressedImage",
        ("ros1msg", "ros1"),
        ROS1_MESSAGE,
        [ros1(encode(each)) for each in p],
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_each_kind_of_camera_gives_its_own_frames(kind):
    WRITERS[kind](frames(1, 12))
    recording = probed(discover("run.mcap")[0]["run"])
    assert marks_at(recording, [0, 0.7, 9]) == [Mark(1, 0), Mark(1, 7), Mark(1, 11)]


@pytest.mark.parametrize(
    ("encoding", "pixels"),
    [
        ("rgb8", [[[200, 30, 30]]]),
        ("bgr8", [[[30, 30, 200]]]),
        ("bgra8", [[[30, 30, 200, 255]]]),
        ("yuv422", [[[103, 85], [203, 85]]]),
        ("yuv422_yuy2", [[[85, 103], [85, 203]]]),
        ("bayer_rggb8", [[[200], [30]], [[30], [30]]]),
    ],
)
def test_red_is_red_in_each_encoding(encoding, pixels):
    picture = np.tile(np.array(pixels, np.uint8), (32, 32, 1))
    write_ros2("Image", RAW_MESSAGE, [raw(picture, encoding)] * 2)
    assert color_at(probed(discover("run.mcap")[0]["run"])) == pytest.approx((200, 30, 30), abs=8)


def test_a_video_that_starts_between_keyframes_starts_at_the_next_one():
    write_protobuf(CompressedVideo(format="h264", data=x) for x in packets("libx264")[2:])
    assert marks_at(probed(discover("run.mcap")[0]["run"]), [0, 9]) == [Mark(1, 4), Mark(1, 11)]


@pytest.mark.parametrize("has_metadata", [True, False])
def test_a_split_bag_is_one_episode_once_its_last_part_is_there(has_metadata):
    Path("data/take").mkdir(parents=True)
    names = [f"take_{part}.mcap" for part in range(11)]
    images = [{"format": "jpeg", "data": encode(picture)} for picture in frames(1, 22)]
    for part, name in enumerate(names):
        own = images[2 * part : 2 * part + 2]
        write_ros2("CompressedImage", IMAGE_MESSAGE, own, f"data/take/{name}", 2 * part)
    if has_metadata:
        metadata = {"rosbag2_bagfile_information": {"relative_file_paths": names}}
        Path("data/take/metadata.yaml").write_text(json.dumps(metadata))
    episodes, notes = discover("data")
    ((key, episode),) = episodes.items()
    assert key == "take"
    assert ("joined as one episode" in " ".join(notes)) != has_metadata
    assert marks_at(probed(episode), [0, 0.5, 9]) == [Mark(1, 0), Mark(1, 5), Mark(1, 21)]
    if has_metadata:
        Path("data/take/take_10.mcap").unlink()
        episode = discover("data")[0]["take"]
        assert (episode.tracks, Path(episode.expected_uri).name) == ((), "take_10.mcap")


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        ("ABC", {"take/take_0": "A", "take/take_1": "B", "take/take_2": "C"}),
        ("AAA", {"take": "A"}),
        ("A", {"take": "A"}),
    ],
)
def test_numbered_files_with_different_tasks_are_separate_takes(tasks, expected):
    Path("data/take").mkdir(parents=True)
    for n in range(3):
        images = [{"format": "jpeg", "data": encode(picture)} for picture in frames(n, 2)]
        write_ros2("CompressedImage", IMAGE_MESSAGE, images, f"data/take/take_{n}.mcap", 7 * n)
    for n, task in enumerate(tasks):
        Path(f"data/take/take_{n}.txt").write_text(task)
    episodes, (note,) = discover("data")
    assert {key: episode.task for key, episode in episodes.items()} == expected
    assert ("have different tasks" if len(expected) > 1 else "joined as one episode") in note


def test_a_split_bag_that_is_the_source_has_the_task_beside_it():
    Path("take").mkdir()
    for n in range(2):
        images = [{"format": "jpeg", "data": encode(picture)} for picture in frames(n, 2)]
        write_ros2("CompressedImage", IMAGE_MESSAGE, images, f"take/take_{n}.mcap", 7 * n)
    Path("take.txt").write_text("Wave.")
    assert discover("take")[0]["take"].task == "Wave."


def test_a_file_without_chunks_is_not_held_in_memory():
    noise = np.random.default_rng(0).integers(0, 255, (300, 300, 3), np.uint8)
    payloads = [ros1(encode(noise))] * 600
    encodings = "ros1msg", "ros1"
    write_plain(
        "sensor_msgs/CompressedImage", encodings, ROS1_MESSAGE, payloads, use_chunking=False
    )
    tracemalloc.start()
    recording = probed(discover("run.mcap")[0]["run"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(recording.clock.times) == 600
    assert peak < Path("run.mcap").stat().st_size / 3


def test_a_refusal_lists_the_topics():
    write_mcap(cameras=())
    assert "Its topics: /task (std_msgs/msg/String)" in discover("data")[0]["run"].error


@pytest.mark.parametrize(("name", "count"), [("mcap-amber-rosbag2", 2), ("mcap-lichtblick", 10)])
def test_real_recordings(footage, name, count):
    episodes = [e for e in discover(footage / name)[0].values() if e.tracks]
    assert len(probed(episodes[0]).clock.times) == count
