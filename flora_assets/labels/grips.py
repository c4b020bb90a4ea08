"""Grips: when each gripper or hand was closed, from the robot's own signals."""

from dataclasses import asdict

from flora_assets.errors import EpisodeError
from flora_assets.labels.scan import ScanLabel, ScanOptions
from flora_assets.lake.table import BOOLEAN, TEXT, Row
from flora_assets.lake.tables import INTERVAL, label_table
from flora_assets.signals.grips import find_grips
from flora_assets.sources.signals import signals_of
from flora_assets.video.recording import Recording

GRIPS = label_table(
    "grips",
    "A time for which one gripper was closed. That does not show that it held anything.",
    {
        "hand": (TEXT, "`left` or `right`. Null for a robot with one arm."),
        **INTERVAL,
        "open_start": (BOOLEAN, "It was closed when the episode began."),
        "open_end": (BOOLEAN, "It was still closed when the episode ended."),
        "gripper": (TEXT, "The column and channels that it was read from."),
    },
)


class Grips(ScanLabel[ScanOptions]):
    """Finds when each gripper was closed."""

    name = "grips"
    table = GRIPS
    options_type = ScanOptions
    per = "interval"
    code_version = 2

    def compute(self, recording: Recording) -> list[Row]:
        if not (grippers := self.options.grippers):
            return []
        try:
            return list(map(asdict, find_grips(signals_of(recording), grippers, recording.clock)))
        except EpisodeError:
            return []  # The episode's row of `motion` has the reason.
