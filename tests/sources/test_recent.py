from datetime import date
from pathlib import Path

import pytest

from flora_assets.sources.recent import list_recent_files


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
    for folder in (old, recent):
        Path("data", folder).mkdir(parents=True)
        Path("data", folder, "a.mp4").touch()
    assert list(list_recent_files("data", date(2025, 3, 14))) == [f"{recent}/a.mp4"]
