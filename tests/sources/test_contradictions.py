"""LeRobot datasets whose rows, metadata and video disagree. No episode may get wrong frames."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flora_assets.errors import SourceError
from flora_assets.sources.packed import VideoLength, Window, place_episodes
from tests.support.builders import discover, marks_at, probed
from tests.support.painted import (
    Mark,
    edit_info,
    pack,
    write_lerobot_v2,
    write_lerobot_v3,
    write_parquet,
    write_video,
)

MAIN = "videos/observation.images.cam_high"
LIST = "data/meta/episodes/chunk-000/file-000.parquet"
DATA = "data/data/chunk-000/file-000.parquet"
LENGTHS = [10, 12, 20, 14, 16]


def edit_list(change):
    rows = pq.read_table(LIST).to_pylist()
    change(rows)
    write_parquet(LIST, rows)


def shift(rows, seconds, edges=("from", "to")):
    for row in rows:
        for edge in edges:
            row[f"{MAIN}/{edge}_timestamp"] += seconds


def read(path="data"):
    """The episodes that are refused, and the notes. Each other one must show its own frames."""
    episodes, notes = discover(path)
    for key, episode in episodes.items():
        if not episode.error:
            index = int(key)
            assert marks_at(probed(episode), [0, 99]) == [
                Mark(index, 0),
                Mark(index, LENGTHS[index] - 1),
            ]
    return {int(key): e.error for key, e in episodes.items() if e.error}, " ".join(notes)


def test_offsets_that_carry_on_from_the_file_before_are_reset():
    write_lerobot_v3("data", LENGTHS, a_file=(2,))
    edit_list(lambda rows: shift(rows[2:4], 2.2))
    refused, notes = read()
    assert not refused
    assert "file-001.mp4 does not fit its episodes' times" in notes


def test_a_discarded_take_inside_a_window_is_cut_off():
    write_lerobot_v3("data", LENGTHS[:3])
    parts = [f"data/.parts/{n}.mp4" for n in range(3)]
    pack(
        f"data/{MAIN}/chunk-000/file-000.mp4",
        [*parts[:2], write_video("take.mp4", 9, 15), parts[2]],
    )
    edit_list(lambda rows: (shift(rows[1:2], 1.5, ["to"]), shift(rows[2:], 1.5)))
    refused, notes = read()
    assert not refused
    assert "gives episode 1 27 frames for 12 rows" in notes


def test_episodes_that_all_point_at_the_first_video_file_are_placed_by_their_rows():
    write_lerobot_v3("data", LENGTHS, a_file=(3,))
    edit_list(lambda rows: [row.update({f"{MAIN}/file_index": 0}) for row in rows])
    refused, notes = read()
    assert not refused
    assert "file-001.mp4" in notes


def test_a_file_that_lacks_one_episode_refuses_those_in_doubt_and_no_others():
    write_lerobot_v3("data", LENGTHS)
    parts = [f"data/.parts/{n}.mp4" for n in (0, 1, 3, 4)]
    pack(f"data/{MAIN}/chunk-000/file-000.mp4", parts)
    refused, _ = read()
    assert list(refused) == [2, 3, 4]
    assert all("file-000.mp4 has 20 frames too few" in error for error in refused.values())


@given(
    st.lists(st.integers(5, 40), min_size=2, max_size=6),
    st.data(),
    st.sampled_from(["start", "end", "both", "from here on"]),
    st.integers(-30, 30).filter(lambda frames: abs(frames) > 1),
)
def test_no_wrong_time_gives_an_episode_another_ones_frames(lengths, data, edge, frames):
    wrong, stated, true = data.draw(st.integers(0, len(lengths) - 1)), [], []
    for index, rows in enumerate(lengths):
        start = sum(lengths[:index])
        true.append((start, start + rows))
        is_moved = index == wrong or (index > wrong and edge == "from here on")
        first = start + (frames if is_moved and edge != "end" else 0)
        end = start + rows + (frames if is_moved and edge != "start" else 0)
        stated.append(Window(index, "a.mp4", first / 10, end / 10, rows))
    placement = place_episodes(stated, {"a.mp4": VideoLength(sum(lengths) / 10, 10)}, 10)
    assert placement.notes or placement.doubts
    for window in (each for each in stated if each.episode not in placement.doubts):
        used = placement.corrected.get(window.episode, window)
        assert (round(used.start_s * 10), round(used.end_s * 10)) == true[window.episode]


def test_labels_of_the_wrong_frames_become_stale_when_the_frames_are_put_right(label, query):
    write_lerobot_v3("data", LENGTHS[:3])
    label("data", "--only", "outcome")
    parts = [f"data/.parts/{n}.mp4" for n in (0, 2)]
    pack(f"data/{MAIN}/chunk-000/file-000.mp4", parts)
    assert label("data", "--only", "outcome", status=3) == {}
    assert query("SELECT episode_id FROM outcome_rewards WHERE status = 'ok'") == [("data/0",)]


def test_rows_are_found_though_the_list_points_at_another_data_file():
    write_lerobot_v3("data", [3] * 4, a_list=2)
    second = LIST.replace("file-000", "file-001")
    rows = pq.read_table(second).to_pylist()
    write_parquet(second, [row | {"data/file_index": 7, "tasks": []} for row in rows])
    episodes, notes = discover("data")
    assert [episode.task for episode in episodes.values()] == [f"Task {n % 3}" for n in range(4)]
    assert "wrong data file" in notes[0]


@pytest.mark.parametrize("version", [2, 3])
def test_unlisted_episodes_are_named(version):
    if version == 3:
        write_lerobot_v3("data", LENGTHS)
        edit_list(lambda rows: (rows.pop(4), rows.pop(2)))
    else:
        path = write_lerobot_v2("data", LENGTHS) / "meta/episodes.jsonl"
        path.write_text("\n".join(path.read_text().splitlines()[n] for n in (0, 1, 3)))
    refused, notes = read()
    assert not refused
    assert notes.endswith("not in meta/episodes: 2, 4")


def test_indices_may_be_floats():
    write_lerobot_v3("data", [3, 3])
    for path in (LIST, DATA):
        table = pq.read_table(path)
        floats = table["episode_index"].cast(pa.float64())
        pq.write_table(table.set_column(0, "episode_index", floats), path)
    assert [episode.task for episode in discover("data")[0].values()] == ["Task 0", "Task 1"]


def test_the_instruction_is_in_the_column_that_modality_json_names():
    root = write_lerobot_v2("data", [3, 3])
    modality = {"annotation": {"human.task_description": {"original_key": "said"}}}
    (root / "meta/modality.json").write_text(json.dumps(modality))
    rows = [{"episode_index": 0, "task_index": 0, "said": 1}] * 3
    write_parquet(root / "data/chunk-000/episode_000000.parquet", rows)
    assert discover("data")[0]["0"].task == "Task 1"


def test_another_storage_format_is_refused_by_name():
    edit_info(write_lerobot_v3("data", [3]), lambda info: info.update(storage_format="lance"))
    with pytest.raises(SourceError, match="storage format lance"):
        discover("data")


@pytest.mark.parametrize("path", [DATA, f"data/{MAIN}/chunk-000/file-000.mp4"])
def test_a_git_lfs_pointer_is_refused_by_name(label, query, path):
    write_lerobot_v3("data", [3])
    Path(path).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    label("data", "--only", "outcome", status=3)
    ((error,),) = query("SELECT error FROM failures")
    assert f"{path} is a Git LFS pointer" in error


def test_listing_a_remote_v2_dataset_opens_only_a_few_of_its_files(monkeypatch):
    write_lerobot_v2("data", [2] * 40)
    memory, opened = fsspec.filesystem("memory"), []
    memory.put("data", "/remote/data", recursive=True)
    shutil.rmtree("data")
    open_file = type(memory).open
    monkeypatch.setattr(
        type(memory), "open", lambda *a, **k: opened.append(a[1]) or open_file(*a, **k)
    )
    episodes, _ = discover("memory://remote/data")
    memory.rm("/remote", recursive=True)
    assert [episode.task for episode in episodes.values()] == [f"Task {n}" for n in range(40)]
    assert 0 < len([path for path in opened if "/meta/" not in path]) <= 4


@pytest.mark.parametrize(
    ("frames", "change"), [(5, "7 frames too few"), (27, "15 frames too many")]
)
def test_frames_lost_or_gained_in_the_middle_refuse_the_episodes_from_there_on(frames, change):
    write_lerobot_v3("data", LENGTHS)
    write_video("data/.parts/1.mp4", 1, frames)
    pack(f"data/{MAIN}/chunk-000/file-000.mp4", [f"data/.parts/{n}.mp4" for n in range(5)])
    refused, _ = read()
    assert list(refused) == [1, 2, 3, 4]
    assert f"{change}, from episode 1 on" in refused[4]


def test_a_short_last_episode_refuses_no_other():
    write_lerobot_v3("data", LENGTHS)
    write_video("data/.parts/4.mp4", 4, 9)
    pack(f"data/{MAIN}/chunk-000/file-000.mp4", [f"data/.parts/{n}.mp4" for n in range(5)])
    assert list(read()[0]) == [4]


def test_episodes_between_two_wrong_boundaries_are_refused_too():
    write_lerobot_v3("data", LENGTHS)
    edit_list(lambda rows: (shift(rows[:3], -0.5, ["to"]), shift(rows[1:4], -0.5, ["from"])))
    assert list(read()[0]) == [0, 1, 2, 3]


def test_swapped_videos_are_refused():
    folder = write_lerobot_v2("data", LENGTHS) / "videos/chunk-000/observation.images.cam_high"
    for name, episode in (("episode_000000.mp4", 2), ("episode_000002.mp4", 0)):
        write_video(folder / name, episode, LENGTHS[episode])
    refused, _ = read()
    assert list(refused) == [0, 2]
    assert "would fit episode 2" in refused[0]


def test_times_that_are_not_numbers_are_replaced():
    write_lerobot_v3("data", LENGTHS)
    edit_list(lambda rows: shift(rows[1:2], float("nan")))
    assert read()[0] == {}


def write_at_another_rate(fps):
    write_lerobot_v3("data", LENGTHS)
    parts = [write_video(f"{n}.mp4", n, frames, fps) for n, frames in enumerate(LENGTHS)]
    pack(f"data/{MAIN}/chunk-000/file-000.mp4", parts)


@pytest.mark.parametrize("fps", [5, 8, 12])
def test_a_video_at_another_rate_with_a_frame_for_each_row_is_placed_by_rows(fps):
    write_at_another_rate(fps)
    refused, notes = read()
    assert not refused
    assert notes.endswith("placing them by their rows, which fit")


@pytest.mark.parametrize("fps", [8, 12])
def test_a_video_at_another_rate_that_its_rows_do_not_fill_is_refused(fps):
    write_at_another_rate(fps)
    edit_list(lambda rows: rows.pop(2))
    refused, _ = read()
    assert list(refused) == [0, 1, 3, 4]
    assert f"has {fps} frames a second, not the stated 10" in refused[0]


def test_a_slight_difference_in_rate_adds_up_but_a_resampled_video_keeps_its_times():
    edges = pairwise(range(0, 6001, 300))
    stated = [Window(n, "a.mp4", a / 30, b / 30, 300) for n, (a, b) in enumerate(edges)]
    slower = place_episodes(stated, {"a.mp4": VideoLength(6000 / 29.97, 29.97)}, 30)
    assert slower.corrected[19].start_s == pytest.approx(5700 / 29.97)
    resampled = place_episodes(stated, {"a.mp4": VideoLength(200, 24)}, 30)
    assert (resampled.corrected, resampled.doubts, resampled.notes) == ({}, {}, [])


def read_tasks(listed, indices, table):
    """Each episode's task or refusal, given the list's tasks, the rows' and meta/tasks."""
    write_lerobot_v3("data", [3] * len(listed))
    edit_list(lambda rows: [row.update(tasks=[listed[row["episode_index"]]]) for row in rows])
    rows = pq.read_table(DATA).to_pylist()
    write_parquet(DATA, [row | {"task_index": indices[row["episode_index"]]} for row in rows])
    write_parquet("data/meta/tasks.parquet", [{"task_index": n, "task": t} for n, t in table])
    episodes, notes = discover("data")
    return [e.error if e.is_in_doubt else e.task for e in episodes.values()], " ".join(notes)


def test_a_listed_task_that_no_row_has_is_refused():
    tasks, _ = read_tasks("ABC", [0, 0, 0], enumerate("ABC"))
    cause = "its task cannot be told: meta/episodes says '{}', but the task_index of its rows means"
    assert tasks == ["A", f"{cause.format('B')} 'A'", f"{cause.format('C')} 'A'"]


@pytest.mark.parametrize(
    ("listed", "differing"), [("BAC", "0-1"), ("AXC", "1"), ("DDD", "0-2"), ("XXX", None)]
)
def test_the_rows_task_is_used_with_a_note_if_the_list_has_another(listed, differing):
    tasks, notes = read_tasks(listed, [0, 1, 2], enumerate("ABCD"))
    assert tasks == ["A", "B", "C"]
    assert notes.endswith(f"episode {differing}; using the rows'") if differing else not notes


def test_the_list_decides_between_tasks_that_share_an_index():
    tasks, notes = read_tasks("ABCX", [0, 1, 0, 0], [(0, "A"), (1, "B"), (0, "C"), (1, "B")])
    cause = "its task cannot be told: meta/tasks has several tasks with the task_index 0"
    assert tasks == ["A", "B", "C", cause]
    assert notes.endswith("meta/episodes names for episode 0, 2")


def test_of_two_entries_with_one_index_the_one_that_fits_the_rows_is_used():
    write_lerobot_v3("data", LENGTHS)
    edit_list(lambda rows: rows[2].update(episode_index=1))
    refused, notes = read()
    assert not refused
    assert "lists some episodes twice" in notes
    assert notes.endswith("not in meta/episodes: 2")


def test_different_entries_that_both_fit_are_refused_and_a_mere_copy_is_not():
    write_lerobot_v3("data", LENGTHS)
    edit_list(lambda rows: (rows[2].update(episode_index=1, length=12), rows.append(rows[0])))
    assert read()[0] == {1: "meta/episodes has 2 different entries with the episode_index 1"}
