"""Episodes whose main camera starts late, pauses or stops early."""

import math
from dataclasses import replace
from pathlib import Path

import pytest
from mcap_ros2.writer import Writer

from flora_assets.labels.motion import _lost_end_share  # noqa: PLC2701
from flora_assets.sources.signals import read_columns
from flora_assets.video.coverage import main_camera_gaps
from tests.sources.test_containers import EPOCH, IMAGE_MESSAGE, encode, frames
from tests.support.builders import discover, probed
from tests.support.painted import write_lerobot_v2, write_video
from tests.support.robots import arm, write_robot


@pytest.mark.parametrize(
    ("tenths", "expected"),
    [
        (range(20), ["stops 8.0 s before /cam_wrist, and that time is left out"]),
        (range(60, 100), ["starts 6.0 s after /cam_wrist, and that time is left out"]),
        (
            [*range(11), *range(90, 100)],
            ["has no frames for 8.0 of its 10.0 s, the longest gap being from 1.0 to 9.0 s"],
        ),
        ([*range(5, 40), *range(45, 95)], []),
        (range(0, 100, 20), []),
    ],
    ids=["stops", "starts late", "pauses", "a little ragged", "slow"],
)
def test_times_without_main_frames_are_named(tenths, expected):
    image = {"format": "jpeg", "data": encode(frames(0, 1)[0])}
    with Writer("run.mcap") as writer:
        schema = writer.register_msgdef("sensor_msgs/msg/CompressedImage", IMAGE_MESSAGE)
        for topic, times in (("/cam_high", tenths), ("/cam_wrist", range(100))):
            for tenth in times:
                writer.write_message(topic, schema, image, EPOCH * 10**9 + tenth * 10**8)
    assert list(main_camera_gaps(probed(discover("run.mcap")[0]["run"]))) == expected


@pytest.mark.parametrize(
    ("wrist", "moves_until", "joints", "share"),
    [
        (range(50), 100, range(100), 0.5),
        (range(100), 40, range(50), 0.5),
        (range(50), 45, range(100), 0),
        (range(50), 45, [*range(50), 200], 0),
        (range(30, 80), 45, range(50), 0),
    ],
    ids=["the arm goes on", "a camera goes on", "the arm rests", "a stray row", "a late clock"],
)
def test_an_end_is_lost_only_if_something_happens_in_it(wrist, moves_until, joints, share):
    image = {"format": "jpeg", "data": encode(frames(0, 1)[0])}
    with Writer("run.mcap") as writer:
        schema = writer.register_msgdef("sensor_msgs/msg/CompressedImage", IMAGE_MESSAGE)
        for topic, times in (("/cam_high", range(50)), ("/cam_wrist", wrist)):
            for tenth in times:
                writer.write_message(topic, schema, image, EPOCH * 10**9 + tenth * 10**8)
        schema = writer.register_msgdef(
            "sensor_msgs/msg/JointState", "string[] name\nfloat64[] position"
        )
        for tenth in joints:
            position = [math.sin(min(tenth, moves_until) / 10), 1e-4 * (tenth % 2)]
            state = {"name": ["pan", "noisy"], "position": position}
            writer.write_message("/joint_states", schema, state, EPOCH * 10**9 + tenth * 10**8)
    episode = discover("run.mcap")[0]["run"]
    recording = replace(probed(episode), signals=episode.signals)
    signals = read_columns(recording.signals, recording.tracks[0])
    assert _lost_end_share(recording, signals) == pytest.approx(share, abs=0.02)


def test_the_user_is_warned_when_the_episode_is_read(flora):
    write_video("high.mp4", 0, 20)
    write_video("left.mp4", 0, 100)
    Path("list.csv").write_text("id,cam_high,cam_left_wrist\n1,high.mp4,left.mp4")
    warning = "list/1: its main camera, cam_high, stops 8.0 s before cam_left_wrist"
    assert warning in flora("scan", "list.csv").err


def test_an_episode_whose_end_is_not_shown_is_held_until_it_is_accepted(flora, label, query):
    def shorten(root, index, frames, fps=10):
        video = f"videos/chunk-000/observation.images.cam_high/episode_{index:06d}.mp4"
        write_video(root / video, index, frames, fps)

    rows = write_robot("rows", [arm(2, seed) for seed in range(3)], ["pan", "lift"])
    shorten(rows, 0, 40)
    shorten(rows, 1, 85)
    shorten(rows, 2, 50, fps=5)  # Fewer frames, but of the whole episode.
    shorten(write_lerobot_v2("bare", [100]), 0, 30)
    write_video("high.mp4", 0, 20)
    write_video("left.mp4", 0, 100)
    Path("cameras.csv").write_text("id,task,cam_high,cam_left_wrist\nep0,Wave,high.mp4,left.mp4")
    flags = "rows", "bare", "cameras.csv", "--only", "outcome"
    assert label(*flags, postprocess=True) == {"outcome": 2}
    assert query("SELECT episode_id, lost_end_share FROM motion ORDER BY 1") == [
        *[("bare/0", 0.7), ("cameras/ep0", 0.8)],
        *[("rows/0", 0.6), ("rows/1", 0.15), ("rows/2", 0)],
    ]
    held = [("bare/0",), ("cameras/ep0",), ("rows/0",)]
    assert query("SELECT episode_id FROM outcome_rewards WHERE status = 'held' ORDER BY 1") == held
    assert query("SELECT DISTINCT episode_id FROM holds ORDER BY 1") == held
    ((reasons,),) = query("SELECT reasons FROM scans WHERE episode_id = 'rows/1'")
    assert "observation.images.cam_high stops early, and misses the last 15% of it" in reasons
    flora("accept", "rows/0")
    assert label(*flags) == {"outcome": 1}
