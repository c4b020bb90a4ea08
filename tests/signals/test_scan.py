"""`flora scan`, and what it does for labeling, checks and curation."""

import shutil
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
from mcap_ros2.writer import Writer

from flora_assets import Flora
from tests.sources.test_containers import EPOCH, IMAGE_MESSAGE, encode, frames
from tests.support.painted import Mark, paint, write_frames
from tests.support.robots import arm, curve, write_robot, write_states
from tests.support.truth import Truth

NAMES = ["left_x", "left_y", "left_gripper", "right_x", "right_y", "right_gripper"]
GRIPS = "SELECT episode_id, hand, round(start_s), round(end_s) FROM grips ORDER BY ALL"
REFERENCES = {
    "v30-robomind-ur/0": [(None, 6.1, 10.2)],
    "v30-robomind-franka/0": [(None, 0.9, 2.6)],
    "v30-bridge/0": [(None, 1.8, 4.3)],
    "v30-droid-partial/0": [
        (None, 3.3, 7.5),
        (None, 12.3, 15),
        (None, 18.3, 29.3),
        (None, 33, 39.5),
    ],
    "v21-g1-bottle-subset/1": [("right", 6.2, 10.5)],
    "v20-groot-picknplace/0": [("right", 12, 19.7)],
}


def states(seed=0, left=(2, 4), right=(6, 8)):
    closed = [
        curve((0, 0), (span[0], 1), (span[1], 0)) if span else curve((0, 0))
        for span in (left, right)
    ]
    return np.column_stack([arm(2, seed), closed[0], arm(2, seed + 50), closed[1]])


def video_of(root, index):
    return root / f"videos/chunk-000/observation.images.cam_high/episode_{index:06d}.mp4"


def scan_only(*sources):
    return Flora().label(*sources, only="grips", postprocess=False)


def test_corrected_signals_rescan_and_repeat_no_call(label, query):
    root = write_robot("data", [states()], NAMES)
    assert label("data", "--only", "captions") == {"segments": 1, "captions": 1}
    assert query(GRIPS) == [("data/0", "left", 2, 4), ("data/0", "right", 6, 8)]
    write_states(root, 0, states(left=(1, 3)))
    assert label("data", "--only", "captions") == {}
    assert query(GRIPS)[0] == ("data/0", "left", 1, 3)


def test_bad_columns_give_a_reason_and_do_not_stop_labels(label, query):
    root = write_robot("data", [states(n) for n in range(4)], NAMES)
    write_states(root, 1, states()[:50])
    write_states(root, 2, np.full((100, 6), np.nan))
    (root / "data/chunk-000/episode_000003.parquet").unlink()
    assert label("data", "--only", "outcome") == {"outcome": 4}
    rows = query(
        "SELECT status, error IS NOT NULL, measured_from, grips FROM motion ORDER BY episode_id"
    )
    assert rows == [("ok", False, "signals", 2), *[("bad_signals", True, "pixels", None)] * 3]


def test_without_signals_idle_time_comes_from_the_pixels(query):
    write_frames("data/a.mp4", [paint(Mark(0, min(max(n, 20), 75))) for n in range(100)])
    scan_only("data")
    ((start, end, frozen),) = query("SELECT active_start_s, active_end_s, frozen_share FROM scans")
    assert (start, end, frozen) == pytest.approx((2, 7.5, 0), abs=0.6)


def test_hdf5_and_ros_signals_are_on_the_videos_clock(query):
    gap = curve((0, 1), (1, 0.3), (2, 1), seconds=3)
    Path("h").mkdir()
    with h5py.File("h/a.hdf5", "w") as root:
        root.attrs["fps"] = 10
        root["observations/images/top"] = frames(0, 30)
        root["observations/qpos"] = np.column_stack([arm(6, seconds=3), gap])
    Path("m").mkdir()
    with Writer("m/a.mcap") as writer:
        image = writer.register_msgdef("sensor_msgs/msg/CompressedImage", IMAGE_MESSAGE)
        joints = writer.register_msgdef(
            "sensor_msgs/msg/JointState", "string[] name\nfloat64[] position"
        )
        for n in range(-100, 150):  # The joints begin 2 s before the camera, at 50 Hz.
            time, opening = EPOCH * 10**9 + n * 20_000_000, gap[max(0, n) // 5]
            message = {
                "name": ["elbow", "panda_finger_joint1"],
                "position": [n / 99, 0.04 * opening],
            }
            writer.write_message("/joint_states", joints, message, time)
            if n >= 0 and n % 5 == 0:
                message = {"format": "jpeg", "data": encode(paint(Mark(1, n // 5)))}
                writer.write_message("/cam", image, message, time)
    scan_only("h", "m")
    assert query(GRIPS) == [("h/a", None, 1, 2), ("m/a", None, 1, 2)]


@pytest.mark.slow
def test_a_held_episode_is_not_sent_to_a_model_until_it_is_accepted(flora, label, server, query):
    server.looks = False
    root = write_robot("data", [states(0), states(1), states(2), np.ones((100, 6))], NAMES)
    write_frames(video_of(root, 1), [np.zeros((96, 128, 3), np.uint8)] * 100)
    write_frames(video_of(root, 2), [paint(Mark(2, min(n, 60))) for n in range(100)])
    write_frames(video_of(root, 3), [paint(Mark(3, 0))] * 100)
    flags = "data", "--only", "outcome,captions"
    estimate = flora("label", *flags, "--server", server.url, "--dry-run", "--format", "json")
    assert estimate.json()["episodes"] == 1
    worst = flora("scan", "data", "--format", "json").json()["worst"]
    reasons = {row["episode_id"]: row["reasons"][0] for row in worst if row["is_held"]}
    assert [reasons[f"data/{n}"].split(" for ")[0].split(" is ")[-1] for n in (1, 2, 3)] == [
        "black",
        "frozen",
        "the arm never moves",
    ]
    one_episode = {"segments": 1, "captions": 1, "outcome": 1}
    assert label(*flags, postprocess=True) == one_episode
    assert query("SELECT DISTINCT episode_id FROM holds ORDER BY 1") == [
        (id_,) for id_ in sorted(reasons)
    ]
    assert query("FROM failures") == []
    flora("accept", "data/2", "data/3")
    assert label(*flags) == dict.fromkeys(one_episode, 2)
    Path("flora.toml").write_text("checks.label_held = true")
    assert label(*flags) == one_episode
    Path("flora.toml").write_text("checks.label_held = false")
    assert label(*flags, "--retry-failed") == {}
    assert query("SELECT count(*) FROM outcome_rewards WHERE status = 'ok'") == [(4,)]


@pytest.mark.slow
def test_grips_become_clips_with_no_model_and_are_then_captioned(flora, label, server, query):
    write_robot("data", [states()], NAMES)
    Path("flora.toml").write_text('segments.strategy = "grips"')
    Path("all.toml").write_text('name = "all"\nwhere = "jerk > 0 AND origin = \'signals\'"')
    flora("scan", "data")
    clips = "SELECT hand, round(start_s), round(end_s), caption FROM clips ORDER BY hand, start_s"
    assert query(clips)[:2] == [
        ("left", 0, 2, "Bring the left gripper into position and close it."),
        ("left", 2, 4, "Keep the left gripper closed, then open it."),
    ]
    assert Flora().mix("all.toml")[0].clips == 4
    assert Flora().export("jsonl", manifest="all", out="clips.jsonl").clips == 4
    server.looks = False
    assert label("data", "--only", "captions", postprocess=True) == {"captions": 4}
    assert query(clips)[0] == ("left", 0, 2, "Pick up the cup.")


@pytest.mark.slow
@pytest.mark.parametrize(("shift_s", "verdict"), [(0, "passed"), (1, "failed")])
def test_a_true_segmenter_agrees_with_the_grips_and_a_shifted_one_does_not(
    label, server, query, shift_s, verdict
):
    episodes = [states(0), states(1), states(2, None, None)]
    write_robot("data", episodes, NAMES, "Put the cup away.")
    actions = [(start + shift_s, end + shift_s) for start, end in ((2, 4), (6, 8))]
    server.truths = dict.fromkeys(range(3), Truth(10, actions))

    def name_a_hand(call):
        if call.kind == "captions":
            target = next(n for n, (text, _) in enumerate(call.blocks) if "TARGET" in text)
            is_left = (call.marks(target)[0].frame < 35) == (shift_s == 0)
            return f"Lift the cup with your {'left' if is_left else 'right'} hand."
        return None

    server.intercept = name_a_hand
    label("data", "--only", "captions,outcome", postprocess=True)
    checks = """SELECT status, episode_ids FROM check_results
        WHERE check_name LIKE '%grips' ORDER BY check_name"""
    assert query(checks) == [(verdict, None), (verdict, None), ("failed", ["data/2"])]
    assert query("FROM holds") == []
    segmenter, captioner, rewarder = Flora().probe(server=server.url)
    values = {f.metric: f.value for report in (segmenter, captioner) for f in report.figures}
    assert values["grips"] == values["hands"] == (verdict == "passed")
    assert rewarder.successes_without_grip == ["data/2"]


@pytest.mark.slow
def test_real_references_are_met_and_good_episodes_are_not_held(footage, query):
    others = ("v30-human-subtasks", "dopamine-subtasks", "v30-so101-sim-packed")
    scan_only([footage / name.partition("/")[0] for name in (*REFERENCES, *others)])
    for episode_id, expected in REFERENCES.items():
        found = query(
            f"SELECT hand, start_s, end_s FROM grips WHERE episode_id = '{episode_id}' ORDER BY 2"
        )
        assert found == [pytest.approx(each, abs=1) for each in expected], episode_id
    faulty = """SELECT episode_id FROM scans
        WHERE black_share + frozen_share > 0 OR active_start_s IS NULL"""
    assert sorted(query(faulty)) == [(f"v30-so101-sim-packed/{n}",) for n in range(6)]


@pytest.mark.slow
def test_a_resized_copy_is_found_and_stays_on_its_side_of_the_split(footage, label, server, query):
    takes = sorted(footage.glob("v20-groot-picknplace/videos/*/*/*.mp4"))[:3]
    Path("first").mkdir()
    for number, take in enumerate(takes):
        shutil.copy(take, f"first/{number}.mp4")
        with av.open(take) as video:
            small = [
                frame.to_ndarray(width=160, height=128, format="rgb24") for frame in video.decode()
            ]
        write_frames(f"later/{number}.mp4", small, 20)
    server.looks = False
    for name in ("first", "later"):
        label(name, "--only", "captions", postprocess=True)
    pairs = query("SELECT episode_id, duplicate_of FROM near_duplicates ORDER BY 1")
    assert pairs == [(f"later/{n}", f"first/{n}") for n in range(3)]
    Path("all.toml").write_text('name = "all"\nvalidation = 0.5')
    Flora().mix("all.toml")
    sides = """SELECT count(DISTINCT split), count(DISTINCT dataset)
        FROM training_manifests GROUP BY episode_id[-1]"""
    assert query(sides) == [(1, 2)] * 3
