"""Each label's settings."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from flora_assets.config.section import ANY_CASE, Frames, Hertz, Pixels, Section


class PromptOptions(Section):
    prompt: str | None = None
    """A Jinja file to use in place of the shipped prompt."""
    max_tokens: int = Field(512, ge=8, le=65536)
    """The longest answer."""


class SegmentOptions(PromptOptions):
    max_tokens: int = Field(1024, ge=64, le=65536)
    """The longest answer."""
    strategy: Annotated[Literal["windows", "sheets"], ANY_CASE] = "windows"
    """`windows` of video, or contact `sheets` for a model that was not trained on windows."""
    sheet_hz: Hertz = 2
    """Thumbnails a second."""
    thumbnail_width: int = Field(224, ge=64, le=1024)
    """In pixels."""
    sheet_thumbnails: int = Field(20, ge=4, le=100)
    """Thumbnails a sheet."""
    max_sheets: int = Field(12, ge=1, le=200)
    """Sheets a request. A longer episode is cut into overlapping spans."""
    profile: Annotated[Literal["standard", "long"], ANY_CASE] = "standard"
    """`standard` is a 12 s core between 2 s guards; `long` is 24 s between 4 s."""
    core_s: int | None = Field(None, ge=2, le=120)
    """Overrides the profile's core."""
    guard_s: int | None = Field(None, ge=1, le=60)
    """Overrides the profile's guard."""
    tick_s: float = Field(0.05, ge=0.01, le=1)
    """The unit of the model's answers."""
    hz: Hertz = 4
    """Frames a second."""
    pixels: Pixels = 40_000
    """Pixels a frame, from one camera."""
    mosaic_pixels: Pixels = 160_000
    """Pixels a frame, from several."""
    refine: bool = True
    """Ask one more window at each uncertain seam."""
    seam_tolerance_s: float = Field(0.5, gt=0)
    """Two windows agree on an endpoint within this."""

    @property
    def core_and_guard_s(self) -> tuple[int, int]:
        core, guard = (24, 4) if self.profile == "long" else (12, 2)
        return self.core_s or core, self.guard_s or guard

    @model_validator(mode="after")
    def _only_neighbours_overlap(self) -> Self:
        core, guard = self.core_and_guard_s
        if 2 * guard > core:
            raise ValueError("guard_s may be at most half of core_s")
        return self


class CaptionOptions(PromptOptions):
    hz: Hertz = 8
    """Frames a second, within the counts below."""
    target_frames: tuple[Frames, Frames] = (8, 40)
    """The fewest and most frames of the action."""
    context_frames: tuple[Frames, Frames] = (4, 12)
    """The fewest and most frames of each neighbour."""
    context_s: float | None = Field(None, gt=0)
    """Show only this much of each neighbour. Benchmarks use 2."""
    pixels: Pixels = 262_144
    """Pixels a frame, from one camera."""
    mosaic_pixels: Pixels = 524_288
    """Pixels a frame, from several."""

    @model_validator(mode="after")
    def _ranges_are_ordered(self) -> Self:
        if any(fewest > most for fewest, most in (self.target_frames, self.context_frames)):
            raise ValueError("target_frames and context_frames are [fewest, most]")
        return self


class OutcomeOptions(PromptOptions):
    max_tokens: int = Field(12, ge=8, le=65536)
    """The longest answer without a rationale."""
    rationale: bool = False
    """Ask for a reason before the score."""
    rationale_max_tokens: int = Field(160, ge=32, le=65536)
    """The longest answer with a rationale."""
    frames: Frames = 64
    """The most frames."""
    hz: Hertz = 10
    """The most frames a second."""
    view_pixels: Pixels = 100_000
    """Pixels a camera."""


class DenseOptions(PromptOptions):
    max_tokens: int = Field(640, ge=64, le=65536)
    """The longest answer."""
    hz: Hertz = 4
    """Frames a second. A label covers two frames."""
    groups: int = Field(32, ge=2, le=64)
    """Labels a window."""
    lead_groups: int = Field(4, ge=0)
    """Labels before a window's anchor."""
    kept_groups: int = Field(24, ge=1)
    """Labels kept from every window but the last. Anchors are kept less lead groups apart."""
    view_pixels: Pixels = 100_000
    """Pixels a camera."""

    @model_validator(mode="after")
    def _windows_advance(self) -> Self:
        if not self.lead_groups < self.kept_groups <= self.groups:
            raise ValueError("expected lead_groups < kept_groups <= groups")
        return self


class RubricOptions(PromptOptions):
    max_tokens: int = Field(8192, ge=32, le=65536)
    """The longest answer, thinking included."""
    thinking: bool = True
    """Let the model think before it answers."""
    samples: int = Field(1, ge=1, le=32)
    """Answers to take the medoid of. One is greedy."""
    temperature: float = Field(1, gt=0, le=2)
    """For several samples."""
    hz: Hertz = 2
    """Frames a second."""
    frames: Frames = 166
    """The most frames a camera."""
    min_pixels: Pixels = 65_536
    """Smaller cameras are scaled up to this."""
    pixels: Pixels = 131_072
    """Pixels a frame."""
