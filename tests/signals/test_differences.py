"""Takes that differ from the rest of their dataset, and rows and frames that are left over."""

import numpy as np
import pytest

from flora_assets.export.trainset.frames import usable_frames
from flora_assets.export.trainset.rows import read_rows
from tests.support.painted import write_frames
from tests.support.recorded import GRIP, ROWS, scene, write_takes
from tests.support.scanning import scanned

SIGNALS = "action", "observation.state"


def in_the_last_two(change):
    return lambda episode, columns, videos: episode > 3 and change(columns, videos)


def each_signal(channels, change):
    def apply(columns, videos):
        for name in SIGNALS:
            columns[name][:, channels] = change(columns[name][:, channels])

    return apply


def shift(columns, videos):
    columns["observation.state"][:, 1] += 9


def zeros(channels):
    return lambda columns, videos: columns["action"][:, channels].fill(0)


def stale_frame(columns, videos):
    videos[0][0] = scene(2)[-1]


def torn_frame(columns, videos):
    videos[0][30, 40:] = np.roll(scene(6, 1)[5, 40:], 30, axis=1)


def stale_row(columns, videos):
    columns["observation.state"][0, :3] += 25


def lost_time(columns, videos):
    columns["timestamp"][30:] += 0.9


CHANGES = {
    "radians": (each_signal(slice(4), np.radians), "action is in other units: 5", True),
    "gripper in shares": (each_signal(3, lambda x: x / 100), "action[3] is in other units", True),
    "gripper flipped": (each_signal(3, lambda x: 42 - x), "from 2 to 40, usually from 40", True),
    "gripper from 100": (each_signal(3, lambda x: 100 - x), "the other way round", True),
    "offset": (shift, "action[1] (lift) is -9 from its measurement", True),
    "swapped": (lambda columns, videos: videos.reverse(), "are swapped", True),
    "no commands": (zeros(slice(4)), "action is all zeros", False),
    "no gripper command": (zeros(3), "action[3] (gripper) is all zeros", False),
}


@pytest.mark.parametrize("kind", CHANGES)
def test_only_the_changed_takes_are_flagged_and_no_grip_is_wrong(kind):
    change, fault, has_grips = CHANGES[kind]
    rows, _ = scanned(write_takes("data", in_the_last_two(change), cameras=1 + (kind == "swapped")))
    assert [key for key, row in rows.items() if row["findings"]] == ["4", "5"]
    for key, row in rows.items():
        assert (fault in " ".join(row["faults"])) == (key > "3")
        expected = ([GRIP], 1) if has_grips or key < "4" else ([], None)
        assert (row["spans"], row["grips"]) == expected


@pytest.mark.parametrize(
    ("change", "finding", "kept"),
    [
        (stale_frame, "opens with a stale frame", [range(1, ROWS)]),
        (torn_frame, "has a torn frame at 3.0 s", [range(30), range(31, ROWS)]),
        (stale_row, "its state jumps by", [range(1, ROWS)]),
        (lost_time, "no frame was recorded for 1.0 s at 2.9 s", [range(30), range(30, ROWS)]),
    ],
)
def test_a_faulty_stretch_is_flagged_and_cut_out(change, finding, kept):
    rows, _ = scanned(write_takes("data", in_the_last_two(change), 5, active=(1.2, 6)))
    assert [key for key, row in rows.items() if row["findings"]] == ["4"]
    row = rows["4"]
    assert finding in row["findings"][0]
    assert usable_frames(row["recording"], read_rows(row["recording"]), row) == kept
    assert row["active_start_s"] == pytest.approx(1.2, abs=0.2)


def test_a_torn_frame_in_a_large_video_is_found_by_its_packet():
    pictures = scene(0).repeat(4, axis=1).repeat(4, axis=2)
    pictures[37, 150:] = (
        np.random.default_rng(0).integers(0, 120, (18, 48, 3)).repeat(8, 0).repeat(8, 1)[:138]
    )
    write_frames("take.mp4", pictures)
    assert "torn frame at 3.7 s" in scanned("take.mp4")[0]["take"]["findings"][0]


@pytest.mark.parametrize(
    ("kept", "expected"),
    [
        (range(20, ROWS), [range(40)]),
        ([*range(25), *range(35, ROWS)], [range(25), range(35, ROWS)]),
    ],
)
def test_rows_that_name_their_frames_are_believed(kept, expected):
    def trim(episode, columns, videos):
        columns.update({name: values[list(kept)] for name, values in columns.items()})

    whole, trimmed = (scanned(write_takes(*each, count=1))[0]["0"] for each in (["a"], ["b", trim]))
    rows = read_rows(recording := trimmed["recording"])
    assert usable_frames(recording, rows, trimmed) == expected
    assert (recording.tracks[0].start_s or 0) == pytest.approx(kept[0] / 10)
    used = [row for each in expected for row in each]
    assert (
        rows.columns["action"][used] == read_rows(whole["recording"]).columns["action"][kept]
    ).all()


def test_an_action_that_copies_the_state_is_noted():
    def copy(episode, columns, videos):
        columns["action"] = np.roll(columns["observation.state"], -1, axis=0)

    assert (
        "only a copy of observation.state in the next row" in scanned(write_takes("a", copy, 2))[1]
    )
    assert "copy" not in scanned(write_takes("b", count=2))[1]


def test_the_signals_outweigh_the_robots_type():
    def flip(episode, columns, videos):
        each_signal(3, lambda x: 42 - x)(columns, videos)

    root = write_takes("data", flip, 2)
    (root / "meta/info.json").write_text(
        (root / "meta/info.json").read_text().replace('"robot_type"', '"unused"')
    )
    rows, note = scanned(root, embodiment="so101")
    assert "closed when high (it stops short of its command)" in note
    assert rows["0"]["spans"] == [GRIP]


def test_one_move_alone_gives_no_grips_and_the_note_says_what_each_setting_means():
    def release(episode, columns, videos):
        for name in SIGNALS:
            columns[name][:, 3] = np.where(np.arange(ROWS) < 30, 2, 40)

    rows, note = scanned(root := write_takes("data", release, 2))
    assert rows["0"]["grips"] is None
    assert (
        '[{column = "action", channels = [3], closed = "..."}], with "low" if it is closed at 2'
        in note
    )
    setting = {"column": "action", "channels": [3], "closed": "low", "rest": 0}
    assert scanned(root, grippers=[setting])[0]["0"]["spans"] == [(0, 3)]
