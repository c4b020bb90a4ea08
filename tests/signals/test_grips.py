"""Finding grippers and their grips, on each kind of robot."""

import numpy as np
import pytest

from flora_assets.config.gripper import Gripper
from flora_assets.signals import motion
from flora_assets.signals.agreement import boundary_matches
from flora_assets.signals.grips import find_grips
from flora_assets.signals.robot import find_robot
from flora_assets.video.clock import Clock
from tests.support.robots import FPS, arm, column, curve

CLOCK = Clock(np.arange(100) * 100_000, 10_000_000)
GRIP = curve((0, 0), (3, 1), (7, 0))
"""From 0 for open to 1 for closed."""
RESTS_CLOSED = curve((0, 0), (1.5, 40), (3, 15), (7, 40), (8.5, 0))
JOINTS = [f"joint_{n}" for n in range(6)]


def grips(make, robot_type="", given=None):
    episodes = [make(seed) for seed in range(4)]
    robot = find_robot(episodes, FPS, robot_type, given)
    found = find_grips(episodes[0], robot.grippers, CLOCK)
    return [(g.hand, round(g.start_s), round(g.end_s)) for g in found], robot.note


ROBOTS = {
    "named, high is closed": lambda n: {
        "state": column(arm(6, n), GRIP, names=[*JOINTS, "gripper"])
    },
    "beside its load": lambda n: {
        "state": column(arm(6, n), 1 - GRIP, GRIP, names=[*JOINTS, "gripper_pos", "gripper_load"])
    },
    "unnamed, low is closed": lambda n: {"action": column(arm(6, n), 1 - GRIP)},
    "rests closed": lambda n: {
        "state": column(40 * arm(5, n), RESTS_CLOSED, names=[*JOINTS[:5], "gripper.pos"])
    },
    "dead state": lambda n: {
        "observation.gripper_position": column(0 * GRIP),
        "action.gripper_position": column(GRIP),
    },
    "a change per step": lambda n: {
        "observation/gripper_closed": column(0.7 * GRIP),
        "action/gripper_closedness_action": column(np.sign(np.gradient(GRIP))),
    },
    "mirrored fingers": lambda n: {
        "obs/robot0_gripper_qpos": column(0.04 - 0.02 * GRIP, 0.02 * GRIP - 0.04),
        "obs/robot0_eef_pos": column(arm(3, n)),
    },
    "robotiq joints": lambda n: {
        "/joint_states": column(
            arm(6, n),
            0.8 * GRIP,
            -0.8 * GRIP,
            names=[*JOINTS, "robotiq_85_left_knuckle_joint", "robotiq_85_right_knuckle_joint"],
        )
    },
    "wrong names": lambda n: {"state": column(arm(6, n), GRIP, names=["gripper", *JOINTS])},
    "two fingers that are named left and right": lambda n: {
        "state": column(GRIP, GRIP, names=["gripper_left_finger", "gripper_right_finger"])
    },
    "two fingers that mirror each other": lambda n: {
        "state": column(arm(6, n), GRIP, -GRIP, names=[*JOINTS, "gripper_left", "gripper_right"])
    },
    "an unnamed command, and fingers that start half open": lambda n: {
        "actions": column(arm(6, n), 2 * GRIP - 1),
        "obs/robot0_gripper_qpos": column(curve((0, 0.02), (0.3, 0.04), (3, 0.02), (7, 0.04))),
    },
    "flutters": lambda n: {
        "gripper": column(curve((0, 0), (1, 1), (1.3, 0), (3, 1), (5, 0.2), (5.3, 1), (7, 0)))
    },
    "a hand that rests half open": lambda n: {
        "state": column(
            *[curve((0, 0.6), (1.5, 1), (3, 0.2), (7, 1), (9, 0.6))] * 3,
            names=["thumb", "index", "pinky"],
        )
    },
}


@pytest.mark.parametrize("make", ROBOTS.values(), ids=list(ROBOTS))
def test_the_grip_is_found_with_no_settings(make):
    assert grips(make)[0] == [(None, 3, 7)]


def test_two_arms_get_their_hands():
    def make(seed):
        right = curve((0, 1), (6, 0.4))
        return {"observations/qpos": column(arm(6, seed), 1 - GRIP, arm(6, seed + 9), right)}

    assert grips(make)[0] == [("left", 3, 7), ("right", 6, 10)]


def test_numbered_arms_are_two_grippers():
    fingers = 0.04 - 0.02 * GRIP, curve((0, 0.04), (5, 0.01), (9, 0.04))
    names = ["panda_1_finger_joint1", "panda_2_finger_joint1"]
    found, _ = grips(lambda n: {"/joint_states": column(*fingers, names=names)})
    assert found == [(None, 3, 7), (None, 5, 9)]


def test_a_pulse_is_not_taken_for_the_position():
    closed = curve((0, 0), (6, 1))
    signals = {
        "action/gripper_closedness_action": column(curve((0, 0), (5, 1), (6, 0))),
        "observation/gripper_closed": column(closed),
    }
    assert grips(lambda n: signals)[0] == [(None, 6, 10)]


@pytest.mark.parametrize(
    ("moves", "expected"),
    [
        ([(1, 40), (4, 15)], [(4, 10)]),
        ([(1, 40), (2, 15), (3, 40), (4, 0), (5, 40), (6, 15), (8, 40), (9, 0)], [(2, 3), (6, 8)]),
    ],
    ids=["ends holding", "rests between two grips"],
)
def test_a_gripper_that_rests_closed_is_read_from_its_measurement(moves, expected):
    measured = curve((0, 0), *moves)
    commanded = curve((0, 0), *[(time, value if value == 40 else 0) for time, value in moves])
    signals = {"action.gripper": column(commanded), "observation.gripper": column(measured)}
    assert [found[1:] for found in grips(lambda n: signals, "so101")[0]] == expected


def test_a_move_at_the_very_start_does_not_say_which_end_is_open():
    found, note = grips(lambda n: {"gripper": column(curve((0, 0), (1, 1), (4, 0), (8, 1)))})
    assert (found, "unclear which way" in note) == ([], True)


def test_objects_of_any_width_count():
    widths = curve((0, 0.08), (1, 0.0), (3, 0.08), (5, 0.055), (8, 0.08))
    assert grips(lambda n: {"gripper_width": column(widths)})[0] == [(None, 1, 3), (None, 5, 8)]


def test_an_unclear_direction_gives_no_grips_until_it_is_set():
    thin_object = curve((0, 0), (1.5, 40), (3, 0), (7, 40), (8, 0))

    def make(seed):
        return {"state": column(arm(5, seed), thin_object, names=[*JOINTS[:5], "gripper"])}

    found, note = grips(make)
    assert found == []
    assert "set grippers" in note
    assert grips(make, "so101_follower")[0] == [(None, 3, 7)]
    assert grips(make, given=[Gripper(column="state", channels=5, closed="low")])[0] == [
        (None, 3, 7)
    ]


@pytest.mark.parametrize("joints", [6, 7, 14])
def test_an_arm_without_a_gripper_has_no_grips(joints):
    assert grips(lambda n: {"state": column(arm(joints, n))})[0] == []


def test_idle_ends_and_faulty_channels_are_measured():
    joints = arm(4, active=(2, 7))
    signals = {"state": column(joints)}
    is_moving = motion.is_moving(motion.arm_positions(signals, ()), FPS)
    found = motion.activity(is_moving, np.arange(101) / FPS)
    assert (found.active_start_s, found.active_end_s) == pytest.approx((2, 7), abs=0.25)
    rough = joints + np.random.default_rng(0).normal(0, 0.05, joints.shape)
    assert motion.jerk(rough, FPS) > 5 * motion.jerk(joints, FPS)

    joints[:, 0] = 0
    joints[:, 1] = np.minimum(np.sin(np.arange(100) / FPS), 0.5)
    faulty = {"state": column(joints)}
    assert motion.dead_channels(faulty, {"state": range(4)}, ()) == ["state[0]"]
    assert motion.saturated_channels(faulty, (), FPS) == ["state[1]"]
    assert motion.saturated_channels(signals, (), FPS) == []


def test_an_arm_that_only_trembles_does_not_move():
    still = {"state": column(arm(6, active=(1, 1)))}
    assert not motion.is_moving(motion.arm_positions(still, ()), FPS).any()


def test_cutting_everywhere_does_not_agree_above_chance():
    grip = [{"start_s": 3, "end_s": 7, "open_start": False, "open_end": False}]
    everywhere = [{"start_s": t / 2, "end_s": t / 2 + 0.5} for t in range(20)]
    assert boundary_matches(everywhere, grip, 10).above_chance == 0
    assert boundary_matches(grip, grip, 10).above_chance == 1


@pytest.mark.parametrize("names", [[*JOINTS, "gripper"], []], ids=["named", "unnamed"])
@pytest.mark.parametrize("reading", [-1, 255])
@pytest.mark.parametrize("rows", [[0], [15], [15, 16], [12, 15, 18], [50], [99]], ids=str)
def test_a_glitch_changes_no_grip(names, reading, rows):
    def make(seed):
        gripper = 0.4 * GRIP
        gripper[rows if seed == 0 else []] = reading
        return {"state": column(arm(6, seed), gripper, names=names)}

    assert grips(make)[0] == [(None, 3, 7)]


@pytest.mark.parametrize(("closing", "opening"), [(1, 1), (6, 1), (6, 6), (1, 0)])
def test_brief_pulses_leave_the_grip_to_the_measurement(closing, opening):
    pulses = np.zeros(100)
    pulses[28 : 28 + closing], pulses[68 : 68 + opening] = 1, -1
    command = {"action.gripper": column(pulses)}
    assert grips(lambda n: command | {"state.gripper": column(GRIP)})[0] == [(None, 3, 7)]
    assert grips(lambda n: command)[0] == []


def test_a_gripper_in_encoder_ticks_moves_and_one_that_sags_does_not():
    assert grips(lambda n: {"gripper": column(2048 + 90 * GRIP)})[0] == [(None, 3, 7)]
    assert grips(lambda n: {"gripper": column(2048 + 5 * GRIP)})[0] == []
    assert grips(lambda n: {"gripper": column(100 - 5 * GRIP)})[0] == []


def activity_of(signals):
    is_moving = motion.is_moving(motion.arm_positions(signals, ()), FPS)
    found = motion.activity(is_moving, np.arange(101) / FPS)
    return found.active_start_s, found.active_end_s, found.idle_share


@pytest.mark.parametrize("unit", [0.08, 1, 255, 70_000])
@pytest.mark.parametrize("joints", [2, 6])
def test_idle_time_does_not_depend_on_the_unit_of_an_unknown_gripper(unit, joints):
    gripper = unit * curve((0, 10), (3, 11), (4, 10), (6, 11), (7, 10))
    slow = (
        arm(joints, seconds=100, fps=1, active=(0, 0))
        + np.clip(np.arange(100), 10, 90)[:, None] / 200
    )
    alive = {"state": column(slow, gripper)}
    assert activity_of(alive) == pytest.approx((1, 9, 0.2), abs=0.15)
    if joints == 6:
        dead_state = {"state": column(0 * slow, gripper), "action": alive["state"]}
        assert activity_of(dead_state) == pytest.approx((1, 9, 0.2), abs=0.15)


def test_the_noise_of_still_joints_is_no_movement():
    noise = np.random.default_rng(0).normal(0, 0.001, (100, 6))
    one_joint = {"state": column(noise, np.clip(np.arange(100), 20, 70) / 20)}
    assert activity_of(one_joint) == pytest.approx((2, 7, 0.5), abs=0.15)


def two_hands(left, right):
    names = [*JOINTS, "gripper_left", "gripper_right"]
    return grips(lambda n: {"state": column(arm(6, n), left, right, names=names)})[0]


@pytest.mark.parametrize("unit", [1, 0.08, 255])
def test_both_named_hands_are_found_in_any_units_and_when_they_close_together(unit):
    assert two_hands(unit * GRIP, GRIP) == [("left", 3, 7), ("right", 3, 7)]
    early = unit * curve((0, 1), (2, 0), (5, 1))
    assert two_hands(early, GRIP) == [("left", 2, 5), ("right", 3, 7)]


@pytest.mark.parametrize(
    "left",
    [curve((0, 0), (0.6, 0.05)), 0.03 * arm(1), 250 + curve((0, 0), (2, 1), (4, 0))],
    ids=["settles", "drifts", "trembles in other units"],
)
def test_an_idle_hand_has_no_grips(left):
    assert two_hands(left, GRIP) == [("right", 3, 7)]


def leader_and_follower(*moves, start):
    """An object stops the follower at 15, where the leader goes on to 0."""
    measured = curve((0, start), *moves)
    commanded = curve(
        *[(time, value if value == 40 else 0) for time, value in [(0, start), *moves]]
    )
    return {"action.gripper": column(commanded), "observation.gripper": column(measured)}


@pytest.mark.parametrize(
    ("start", "moves", "expected"),
    [
        (0, [(1.5, 40), (3, 15), (7, 40), (8.5, 0)], [(3, 7)]),
        (0, [(1.5, 40), (3, 15)], [(3, 10)]),
        (15, [(2, 40), (5, 15), (7, 40)], [(0, 2), (5, 7)]),
    ],
    ids=["rests closed", "rests closed and ends holding", "starts holding"],
)
def test_one_episode_may_start_closed_where_the_others_start_open(start, moves, expected):
    odd, usual = leader_and_follower(*moves, start=start), leader_and_follower((3, 15), start=40)
    assert [found[1:] for found in grips(lambda n: usual if n else odd, "so101")[0]] == expected


@pytest.mark.parametrize("sign", [1, -1])
def test_a_measurement_that_falls_short_of_its_command_says_which_end_is_closed(sign):
    signals = leader_and_follower((2, 40), (4, 15), start=0)
    signals = {name: column(sign * each.values) for name, each in signals.items()}
    assert grips(lambda n: signals)[0] == [(None, 4, 10)]
    found, note = grips(lambda n: {"observation.gripper": signals["observation.gripper"]})
    assert (found, "set grippers" in note) == ([], True)


def test_a_gripper_that_moves_but_never_grips_names_the_setting():
    inverted = {"action.gripper": column(100 * GRIP)}
    found, note = grips(lambda n: inverted, "so101")
    assert (found, "never grips" in note, "set grippers" in note) == ([], True, True)
    setting = [Gripper(column="action.gripper", closed="high")]
    assert grips(lambda n: inverted, "so101", setting)[0] == [(None, 3, 7)]


def test_a_measurement_that_settles_at_first_is_not_taken_to_be_stopped():
    measured = curve((0, 1), (0.8, 0.9), (3, 0.4), (7, 0.9))
    signals = {"action.gripper": column(1 - GRIP), "observation.gripper": column(measured)}
    assert grips(lambda n: signals)[0] == [(None, 3, 7)]


def test_a_gripper_of_unknown_direction_is_no_part_of_the_arm():
    names, commands = [*JOINTS, "gripper"], np.diff(joints := arm(6), axis=0, prepend=joints[:1])
    commands[40:60], joints[40:60] = 0, joints[40]
    closes = np.arange(100) >= 20
    jitter = np.random.default_rng(0).normal(0, 0.01, 100)
    signals = {
        "state": column(joints, jitter, names=names),
        "action": column(commands, closes, names=names),
    }
    is_stopped = motion.is_stopped(signals, (), motion.arm_positions(signals, ()), FPS)
    assert is_stopped[40:60].all()
    (closing,) = motion.grippers_moving(signals, (), FPS)
    assert np.flatnonzero(closing).tolist() == [20]


def test_what_an_arm_drifts_while_it_comes_to_rest_does_not_undo_a_pause():
    rows = np.arange(100)
    positions, is_active = rows.clip(41, 58)[:, None] / 100, (rows < 40) | (rows >= 60)
    assert motion.pauses(positions, (rows > 40) & (rows < 59), is_active, FPS) == [(40, 60)]
    assert motion.pauses(positions, rows < 0, is_active, FPS) == []
