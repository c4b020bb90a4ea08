"""LeRobot datasets as they really come. Marks in the frames show what a model would be sent."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support.builders import discover, marks_at, probed
from tests.support.painted import (
    CAMERAS,
    Mark,
    edit_info,
    write_lerobot_v2,
    write_lerobot_v3,
    write_parquet,
    write_video,
)

MAIN = "observation.images.cam_high"
V2_VIDEO = f"data/videos/chunk-000/{MAIN}/episode_000001.mp4"


def edit_episode_rows(change):
    path = "data/meta/episodes/chunk-000/file-000.parquet"
    write_parquet(path, [change(row) for row in pq.read_table(path).to_pylist()])


def test_fifty_short_episodes_in_one_file_each_start_on_their_own_first_frame():
    lengths = [7 + index % 5 for index in range(50)]
    episodes, _ = discover(write_lerobot_v3("data", lengths, fps=30))
    for index, length in enumerate(lengths):
        recording = probed(episodes[str(index)])
        assert len(recording.clock.times) == length
        assert marks_at(recording, [0, 99]) == [Mark(index, 0), Mark(index, length - 1)]


def test_metadata_in_several_files_and_cameras_that_roll_over_apart():
    write_lerobot_v3("data", [6] * 7, cameras=CAMERAS[:2], a_file=(2, 3), a_list=3)
    episodes, _ = discover("data")
    assert list(episodes) == list("0123456")
    for key, episode in episodes.items():
        for camera in (0, 1):
            assert marks_at(probed(episode), [0.3], camera) == [Mark(int(key), 3, camera)]


@pytest.mark.parametrize("declared", [29, 30])
def test_times_follow_the_video_not_the_declared_rate(declared):
    write_lerobot_v2("data", [5, 600], fps=declared)
    write_video(V2_VIDEO, 1, 600, fps="30000/1001")
    recording = probed(discover("data")[0]["1"])
    assert recording.clock.duration == 20_020_000
    assert marks_at(recording, [19.019]) == [Mark(1, 570)]


def test_tasks_are_joined_by_index_not_by_row():
    episodes, _ = discover(write_lerobot_v3("data", [3, 3, 3]))
    assert [episode.task for episode in episodes.values()] == ["Task 0", "Task 1", "Task 2"]


def test_a_declared_camera_without_files_is_left_out_with_a_warning(server, flora, query):
    write_lerobot_v2("data", [20], cameras=CAMERAS[:2])
    shutil.rmtree("data/videos/chunk-000/observation.images.cam_left_wrist")
    run = flora("label", "--no-postprocess", "data", "--server", server.url)
    assert "no files for camera observation.images.cam_left_wrist" in run.out
    assert query("SELECT cameras, status FROM episodes") == [([MAIN], "ok")]


def test_a_camera_with_null_indices_is_left_out_with_a_warning():
    write_lerobot_v3("data", [4, 4], cameras=CAMERAS[:2])
    wrist = "videos/observation.images.cam_left_wrist"
    edit_episode_rows(lambda row: row | {f"{wrist}/chunk_index": None, f"{wrist}/file_index": None})
    episodes, notes = discover("data")
    assert [track.camera for track in episodes["1"].tracks] == [MAIN]
    assert "cam_left_wrist" in notes[0]


@pytest.mark.parametrize("kept", [0, 0.6], ids=["empty", "cut off"])
@pytest.mark.parametrize("path", [V2_VIDEO, "data/data/chunk-000/episode_000001.parquet"])
def test_a_damaged_file_fails_its_episode_by_name(label, query, path, kept):
    write_lerobot_v2("data", [20, 20, 20])
    whole = Path(path).read_bytes()
    Path(path).write_bytes(whole[: int(kept * len(whole))])
    assert label("data", "--only", "outcome", status=3) == {"outcome": 2}
    ((episode_id, error),) = query("SELECT episode_id, error FROM failures")
    assert episode_id == "data/1"
    assert path in error


def test_a_damaged_episode_list_fails_only_the_episodes_that_it_listed():
    write_lerobot_v3("data", [3] * 4, a_list=2)
    Path("data/meta/episodes/chunk-000/file-001.parquet").write_bytes(b"PAR1 and no footer")
    episodes, _ = discover("data")
    assert ["file-001.parquet" in (e.error or "") for e in episodes.values()] == [0, 0, 1, 1]


def test_episodes_not_downloaded_yet_are_named_then_labeled_when_they_arrive(server, flora, label):
    write_lerobot_v2("data", [20, 20, 20])
    Path(V2_VIDEO).rename("held back")
    run = flora("label", "--no-postprocess", "data", "--only", "outcome", "--server", server.url)
    assert "data: 1 episode missing (no video yet): 1\n" in run.out
    assert sorted(call.episode for call in server.take_calls()) == [0, 2]
    Path("held back").rename(V2_VIDEO)
    assert label("data", "--only", "outcome") == {"outcome": 1}


def test_a_wrong_length_gives_the_videos_with_a_warning(server, flora, query):
    write_lerobot_v2("data", [10, 100])
    write_video(V2_VIDEO, 1, 40)
    run = flora("label", "--no-postprocess", "data", "--only", "outcome", "--server", server.url)
    assert "data/1: its stated length is 10.00 s but its video lasts 4.00 s" in run.err
    assert query("SELECT duration_s FROM episodes ORDER BY episode_id") == [(1,), (4,)]


def test_features_without_names_and_a_wrong_codec_are_ignored():
    write_lerobot_v2("data", [5])
    wrong = {MAIN: {"dtype": "video", "info": {"video.codec": "av1"}}, "action": {"dtype": "int8"}}
    edit_info("data", lambda info: info["features"].update(wrong))
    assert marks_at(probed(discover("data")[0]["0"]), [0.2]) == [Mark(0, 2)]


@pytest.mark.parametrize(
    "flag", [{"info": {"is_depth_map": 1}}, {"video_info": {"video.is_depth_map": 1}}]
)
def test_depth_stays_out(flag):
    write_lerobot_v2("data", [5], cameras=("cam_high", "range"))
    edit_info("data", lambda info: info["features"]["observation.images.range"].update(flag))
    assert [track.camera for track in discover("data")[0]["0"].tracks] == [MAIN]


def test_what_else_an_episodes_row_says_is_kept(label, query):
    write_lerobot_v3("data", [10])
    edit_episode_rows(
        lambda row: row | {"policy": "pi", "recorded_at": "2026-05-01T10:00:00+02:00"}
    )
    label("data", "--only", "outcome")
    assert query("SELECT metadata->>'policy', hour(recorded_at), embodiment FROM episodes") == [
        ("pi", 8, "rig")
    ]


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ("{", "not valid LeRobot metadata"),
        ("[]", "not valid LeRobot metadata"),
        (json.dumps({"codebase_version": "v1.6"}), "is LeRobot v1.6"),
        (json.dumps({"codebase_version": "v2.1", "features": {}}), "no color camera"),
    ],
)
def test_bad_metadata_is_a_message(server, flora, info, message):
    write_lerobot_v2("data", [5])
    Path("data/meta/info.json").write_text(info)
    assert (
        message in flora("label", "--no-postprocess", "data", "--server", server.url, status=1).err
    )
    assert not Path("flora-lake").exists()
