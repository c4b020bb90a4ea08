"""Bags' state and commands: paired with the right pictures, and never made up."""

import sqlite3
from contextlib import closing
from pathlib import Path

import fsspec
import numpy as np
import pytest

from flora_assets.errors import EpisodeError
from flora_assets.export.trainset.frames import usable_frames
from flora_assets.export.trainset.rows import read_rows
from tests.sources.test_ros import packets
from tests.support.builders import discover, marks_at, probed
from tests.support.painted import Mark
from tests.support.recorded import GRIP, JOINTS, ROWS, Bag, take
from tests.support.scanning import scanned

COMMAND, STATE = take(0)


def whole_bag(path, **camera):
    return Bag(path).camera(**camera).joints("/joint_states", STATE).joints("/commands", COMMAND)


def rows_of(path="bags", key="take"):
    return read_rows(probed(discover(path)[0][key]))


def kept(row):
    return usable_frames(row["recording"], read_rows(row["recording"]), row)


@pytest.mark.parametrize("suffix", [".mcap", ".db3", ".bag"])
def test_pictures_that_are_logged_late_get_their_own_rows(suffix):
    whole_bag(f"bags/take{suffix}", latency=0.23).write()
    columns = rows_of().columns
    assert columns["action"] == pytest.approx(COMMAND, abs=1e-4)
    assert columns["observation.state"] == pytest.approx(STATE, abs=1e-4)
    row = scanned("bags")[0]["take"]
    assert (row["spans"], row["findings"]) == ([GRIP], [])


def test_a_db3_file_without_definitions_is_read_from_a_bucket_too():
    path = whole_bag("take.db3").write()
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM message_definitions")
    fsspec.filesystem("memory").pipe_file("/old-bags/take.db3", path.read_bytes())
    assert rows_of("memory://old-bags").columns["action"] == pytest.approx(COMMAND, abs=1e-4)


def test_every_bag_is_an_episode_and_what_cannot_be_read_is_named():
    for name in ("take.mcap", "take.bag", "other.db3"):
        whole_bag(f"bags/{name}").write()
    for name in ("cut.bag", "cut2.db3", "cut3.mcap", "zed.svo"):
        Path("bags", name).write_bytes(b"not a recording at all, and long enough")
    episodes, notes = discover("bags")
    assert {key for key, each in episodes.items() if each.tracks} == {"take", "take.bag", "other"}
    assert all("not a whole" in episodes[key].error for key in ("cut", "cut2", "cut3"))
    assert "not reading zed.svo" in notes[-1]


def test_joints_are_matched_by_name():
    whole_bag("bags/a.mcap").write()
    bag = Bag("bags/b.mcap").camera().joints("/joint_states", STATE, order=[2, 3, 1, 0])
    bag.joints("/commands", COMMAND, order=[3, 0, 1, 2]).write()
    rows = rows_of(key="b")
    assert rows.names == rows_of(key="a").names
    assert [name.rpartition(".")[2] for name in rows.names["action"]] == JOINTS
    assert rows.columns["observation.state"] == pytest.approx(STATE, abs=1e-4)


def trajectory(bag, row):
    none, after = np.empty(0), bag.make("builtin_interfaces/Duration", 0, 5 * 10**8)
    point = bag.make(
        "trajectory_msgs/JointTrajectoryPoint", COMMAND[row, :3], none, none, none, after
    )
    return (
        "/arm/joint_trajectory",
        "trajectory_msgs/JointTrajectory",
        bag.header(row / 10),
        JOINTS[:3],
        [point],
    )


def array(bag, row):
    layout = bag.make("std_msgs/MultiArrayLayout", [], 0)
    return "/arm/commands", "std_msgs/Float64MultiArray", layout, COMMAND[row, :3]


def twist(bag, row):
    parts = (bag.make("geometry_msgs/Vector3", *each) for each in (COMMAND[row, :3], (0, 0, 0)))
    return "/cmd_vel", "geometry_msgs/Twist", *parts


def pose(bag, row):
    place = bag.make("geometry_msgs/Point", *COMMAND[row, :3])
    whole = bag.make("geometry_msgs/Pose", place, bag.make("geometry_msgs/Quaternion", 0, 0, 0, 1))
    return "/arm/target_pose", "geometry_msgs/PoseStamped", bag.header(row / 10), whole


@pytest.mark.parametrize(("message", "width"), [(trajectory, 4), (array, 4), (twist, 7), (pose, 8)])
def test_the_usual_commands_are_the_action_and_other_topics_are_named(message, width):
    bag = Bag("bags/take.mcap").camera().joints("/joint_states", STATE)
    for row in range(ROWS):
        topic, *rest = message(bag, row)
        bag.add(topic, row / 10 + 0.001, *rest)
    for seconds, gap in ((0, 40), (1.99, 2), (3.99, 40)):  # Sent only when it changes.
        bag.add("/gripper/command", seconds, "control_msgs/GripperCommand", gap, 5)
    bag.add("/battery", 1, "std_msgs/Float64", 12.0)
    bag.write()
    action = rows_of().columns["action"]
    assert action.shape == (ROWS, width)
    assert action[:, :3] == pytest.approx(COMMAND[:, :3], abs=1e-4)
    assert action[:, -1].tolist() == [40] * 20 + [2] * 20 + [40] * 20
    assert discover("bags")[1] == ["not using the topics /battery (std_msgs/msg/Float64)"]


def test_time_without_messages_is_unknown_and_left_out():
    bag = Bag("bags/take.mcap").camera().joints("/commands", COMMAND, range(12, ROWS))
    bag.joints("/joint_states", STATE, [*range(30), *range(38, 50), *range(52, ROWS)]).write()
    row = scanned("bags")[0]["take"]
    assert "/commands has no values from 0.0 to 1.2 s" in row["findings"]
    assert "/joint_states has no values from 3.0 to 3.8 s" in row["findings"]
    assert kept(row) == [range(12, 30), range(38, ROWS)]


def test_a_frame_or_two_is_counted_and_a_longer_loss_is_a_cut():
    whole_bag("bags/brief.mcap", rows=[*range(20), *range(22, ROWS)]).write()
    whole_bag("bags/long.mcap", rows=[*range(20), *range(29, ROWS)]).write()
    rows = scanned("bags")[0]
    assert (rows["brief"]["dropped_frames"], rows["brief"]["findings"]) == (2, [])
    assert rows["long"]["findings"] == ["no frame was recorded for 1.0 s at 1.9 s"]
    assert (kept(rows["brief"]), kept(rows["long"])) == ([range(58)], [range(20), range(20, 51)])


def test_another_cameras_lost_frames_are_not_repeated():
    whole_bag("bags/take.mcap").camera([*range(30), *range(40, ROWS)], topic="/wrist").write()
    assert kept(scanned("bags")[0]["take"]) == [range(30), range(40, ROWS)]


def test_two_publishers_are_merged_if_they_have_other_joints_and_else_noticed():
    bag = Bag("parts/take.mcap").camera().joints("/joint_states", STATE, order=range(3))
    bag.joints("/joint_states", STATE, order=[3], latency=0.004).write()
    assert rows_of("parts").columns["observation.state"] == pytest.approx(STATE, abs=1e-4)
    whole_bag("bags/take.mcap").joints(
        "/joint_states", 0 * STATE, range(0, ROWS, 3), latency=0.03
    ).write()
    assert "two publishers share /joint_states" in scanned("bags")[0]["take"]["faults"][0]
    whole_bag("cameras/take.mcap", senders=("left", "right")).write()
    with pytest.raises(EpisodeError, match="two publishers share /cam_high"):
        probed(discover("cameras")[0]["take"])


@pytest.mark.parametrize(("lost", "shown"), [(5, [4, 8, 9]), (4, [3, 8, 9]), (7, [4, 5, 6, 8, 9])])
def test_h264_after_a_lost_message_is_left_out_until_its_next_keyframe(lost, shown):
    rows = [row for row in range(12) if row != lost]
    Bag("take.mcap").camera(rows, payloads=packets("libx264")).write()
    recording = probed(discover("take.mcap")[0]["take"])
    times = [time for time in recording.clock.times / 1e6 if shown[0] <= round(10 * time) <= 9]
    assert marks_at(recording, times) == [Mark(1, frame) for frame in shown]


def test_h264_from_a_camera_that_skipped_a_frame_loses_nothing():
    payloads = packets("libx264")
    Bag("take.mcap").camera(
        [*range(5), *range(6, 13)], payloads=[*payloads[:5], b"", *payloads[5:]]
    ).write()
    assert len(probed(discover("take.mcap")[0]["take"]).clock.times) == 12
