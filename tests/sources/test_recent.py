from datetime import date
from pathlib import Path

import pytest

from flora_assets.config.schema import Source
from flora_assets.sources.discovery import list_datasets, list_episodes
from flora_assets.sources.recent import list_recent_files
from tests.support.painted import write_video

TODAY = date(2025, 3, 14)


def recent_folders(*folders):
    for folder in folders:
        Path("data", folder).mkdir(parents=True)
        Path("data", folder, "a.mp4").touch()
    return [name.removesuffix("/a.mp4") for name in list_recent_files("data", TODAY)]


def keys(since=None, **settings):
    (listing,) = list_datasets(Source(path=str(Path("data").absolute()), **settings), since)
    return [episode.key for episode in list_episodes(listing)]


@pytest.mark.parametrize(
    ("old", "recent"),
    [
        ("2025-03-13", "2025-03-14"),
        ("robot/20241231/take", "robot/20250314/take"),
        ("2025/02/28", "2025/03/14"),
        ("2024-12", "2025-03"),
        ("year=2025/month=03/day=01", "year=2025/month=03/day=15"),
        ("date=2025_01_01", "2003"),
        ("2025-01-01", "episode_202401"),
    ],
)
def test_only_folders_of_earlier_days_are_left_out(old, recent):
    assert recent_folders(old, recent) == [recent]


def test_only_the_last_two_shards_are_listed():
    listed = recent_folders("shard-8", "shard-9", "shard-10/take", "shard-2", "spare")
    assert listed == ["shard-10/take", "shard-9", "spare"]


@pytest.mark.parametrize("name", ["camera_{}", "{}", "episode_{}", "top/chunk-{}"])
def test_other_numbered_folders_are_all_listed(name):
    folders = list(map(name.format, range(4)))
    assert recent_folders(*folders) == folders


@pytest.mark.parametrize(
    ("earlier", "today"),
    [
        ({"0": 10, "1": 10}, {"0": 20, "1": 20}),
        ({"top": 10, "wrist": 10}, {"top": 10}),
        ({"top": 10, "wrist": 10}, {"top": 40, "wrist": 10}),
    ],
)
def test_cameras_that_only_earlier_days_reveal_are_not_taken_for_episodes(earlier, today):
    for day, lengths in (("2025-01-01", earlier), (TODAY, today)):
        for camera, frames in lengths.items():
            write_video(f"data/{day}/take/{camera}.mp4", 0, frames)
    assert keys() == ["2025-01-01/take", f"{TODAY}/take"]
    assert keys(TODAY) == []
    assert keys(TODAY, episode_is="folder") == [f"{TODAY}/take"]


def test_numbered_videos_are_not_taken_for_cameras_by_recent_days_alone():
    takes = {"2025-01-01/a": (10, 40), f"{TODAY}/b": (10, 10), f"{TODAY}/c": (30, 30)}
    for take, lengths in takes.items():
        for number, frames in enumerate(lengths):
            write_video(f"data/{take}/{number}.mp4", 0, frames)
    assert len(keys()) == 6
    assert keys(TODAY) == []


def test_a_configured_camera_may_be_absent_from_recent_days():
    for day, cameras in (("2025-01-01", ("top", "side")), (TODAY, ("top", "wrist"))):
        for camera in cameras:
            write_video(f"data/{day}/take/{camera}.mp4", 0, 10)
    assert keys(TODAY, rotate={"side": 180}) == [f"{TODAY}/take"]
