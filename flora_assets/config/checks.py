"""The thresholds of the quality checks."""

from typing import Annotated, TypeAlias

from pydantic import Field

from flora_assets.config.section import ANY_CASE, ONE_OR_MANY, Section, Share

COMMON_CHECKS = (
    "parse_failures",
    "invariants",
    "drift",
    "readable",
    "main_camera",
    "other_cameras",
)
"""The checks that are not specific to one label."""
CheckNames: TypeAlias = Annotated[tuple[Annotated[str, ANY_CASE], ...], ONE_OR_MANY]


class CheckSettings(Section):
    """Which quality checks run, and their thresholds."""

    warn: CheckNames = ("other_cameras",)
    """Checks that only warn: their failure does not keep data out of manifests."""
    skip: CheckNames = ()
    """Checks not to run."""
    max_failed_share: Share = 0.05
    """The share of a label that may fail in a batch. One episode of several may always fail."""
    max_actions_per_minute: float = Field(60, gt=0)
    """The highest rate of actions in an episode. An episode under 10 s counts as 10 s."""
    brief_action_s: float = Field(0.5, ge=0)
    """An action shorter than this counts as brief."""
    max_brief_share: Share = 0.5
    """The share of an episode's actions that may be brief."""
    max_repeated_share: Share = 0.8
    """The share of an episode's captions that may be identical, if it has five or more."""
    min_caption_words: int = Field(2, ge=1)
    """The minimum number of words in a caption."""
    max_black_share: Share = 0.25
    """The share of a camera's sampled frames that may be black."""
    max_frozen_share: Share = 0.2
    """The share of an episode for which a camera may be [frozen or stopped](scan.md#cameras)."""
    label_held: bool = False
    """Also send the episodes that the scan holds to the models."""
    min_grip_agreement: Share = 0.3
    """How far above chance actions and hands must agree with the grips, where 1 is perfect."""
    success_score: int = Field(4, ge=2, le=5)
    """The lowest outcome score that counts as a success."""
    drift_false_alarms: float = Field(0.005, ge=0.001, le=0.5)
    """The chance that an unchanged batch fails any of its drift checks."""
    drift_min_shift: Share = 0.05
    """A share that moves by less than this is not drift, however large the batch."""
    drift_min_episodes: int = Field(50, ge=10)
    """The minimum episodes in sample and baseline. Small batches are pooled with earlier ones."""
    drift_baseline_episodes: int = Field(1000, ge=10, le=100_000)
    """The number of earlier episodes that the baseline reaches back to."""
