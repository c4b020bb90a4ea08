"""The table and the options that all strategies for segments share."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from flora_assets.config.gripper import Gripper
from flora_assets.config.section import ANY_CASE, Hertz, Pixels
from flora_assets.labels.model_label import ModelLabel, PromptOptions
from flora_assets.labels.stitching import View
from flora_assets.lake.table import BOOLEAN, REAL, TEXT
from flora_assets.lake.tables import INTERVAL, label_table

SEGMENTS = label_table(
    "segments",
    "An action; actions may overlap. A failed window is a row with no interval.",
    {
        "segment_id": (TEXT, "Derived from the episode's revision and the interval."),
        **INTERVAL,
        "open_start": (BOOLEAN, "No window saw it begin: start_s is where the view began."),
        "open_end": (BOOLEAN, "No window saw it end: end_s is where the view ended."),
        "unresolved_seam": (BOOLEAN, "It meets a seam where the windows disagree."),
        "unknown_start_s": (REAL, "For a failed window, the start of the time left unlabeled."),
        "unknown_end_s": (REAL, "The end of that time."),
        "hand": (TEXT, "For an action cut from grips: `left` or `right`, if there are two."),
        "event": (TEXT, "For such an action: what its gripper does, such as `gripper_close`."),
        "description": (TEXT, "For such an action: that in a sentence. From examples: its step."),
    },
)


class SegmentOptions(PromptOptions):
    """The `[segments]` table of flora.toml."""

    max_tokens: int = Field(1024, ge=64, le=65536)
    """The longest answer, in tokens."""
    strategy: Annotated[Literal["windows", "sheets", "grips"], ANY_CASE] = "windows"
    """`windows` of video, contact `sheets`, or [`grips`](scan.md), which needs no model."""
    sheet_hz: Hertz = 2
    """Thumbnails per second."""
    thumbnail_width: int = Field(224, ge=64, le=1024)
    """A thumbnail's width in pixels."""
    sheet_thumbnails: int = Field(20, ge=4, le=100)
    """Thumbnails per sheet."""
    max_sheets: int = Field(12, ge=1, le=200)
    """The most sheets in one request. A longer episode is cut into overlapping spans."""
    profile: Annotated[Literal["standard", "long"], ANY_CASE] = "standard"
    """`standard` is a 12 s core between 2 s guards; `long` is 24 s between 4 s."""
    core_s: int | None = Field(None, ge=2, le=120)
    """Overrides the profile's core."""
    guard_s: int | None = Field(None, ge=1, le=60)
    """Overrides the profile's guard."""
    tick_s: float = Field(0.05, ge=0.01, le=1)
    """The unit of the model's answers."""
    hz: Hertz = 4
    """Frames per second."""
    pixels: Pixels = 40_000
    """Pixels per frame, with one camera."""
    mosaic_pixels: Pixels = 160_000
    """Pixels per frame, with several cameras."""
    refine: bool = True
    """Ask one more window at each uncertain seam."""
    seam_tolerance_s: float = Field(0.5, gt=0)
    """Two windows agree on an endpoint within this."""
    skip_idle: bool = False
    """Leave out an episode's [idle start and end](scan.md#skipping-idle-time)."""
    grippers: tuple[Gripper, ...] = ()
    """For `grips`. Flora fills it in for each dataset."""

    @property
    def core_and_guard_s(self) -> tuple[int, int]:
        """A window's core and guard, in seconds."""
        core, guard = (24, 4) if self.profile == "long" else (12, 2)
        return self.core_s or core, self.guard_s or guard

    @model_validator(mode="after")
    def _only_neighbors_overlap(self) -> Self:
        core, guard = self.core_and_guard_s
        if 2 * guard > core:
            raise ValueError("guard_s may be at most half of core_s")
        return self


Segmenter: TypeAlias = ModelLabel[SegmentOptions, View]
