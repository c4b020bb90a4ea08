"""The thresholds of the quality checks."""

from typing import Annotated, TypeAlias

from pydantic import Field

from flora_assets.config.section import ANY_CASE, ONE_OR_MANY, Section, Share

COMMON_CHECKS = ("parse_failures", "invariants", "drift", "main_camera", "other_cameras")
"""The checks that no single label declares."""
CheckNames: TypeAlias = Annotated[tuple[Annotated[str, ANY_CASE], ...], ONE_OR_MANY]


class CheckSettings(Section):
    warn: CheckNames = ("other_cameras",)
    """Checks whose failure holds nothing out of manifests."""
    skip: CheckNames = ()
    """Checks not to run."""
    max_failed_share: Share = 0.05
    """Of a label, in a batch. One episode of several is always allowed."""
    max_actions_per_minute: float = Field(60, gt=0)
    """In an episode. One under 10 s counts as 10 s."""
    brief_action_s: float = Field(0.5, ge=0)
    """An action is brief below this."""
    max_brief_share: Share = 0.5
    """Of an episode's actions."""
    max_repeated_share: Share = 0.8
    """Of an episode's captions that are the same, where it has five or more."""
    min_caption_words: int = Field(2, ge=1)
    """In a caption."""
    max_black_share: Share = 0.25
    """Of a camera's sampled frames."""
    max_frozen_share: Share = 0.5
    """Of the steps between them."""
    success_score: int = Field(4, ge=2, le=5)
    """The lowest outcome score that counts as a success."""
    drift_false_alarms: float = Field(0.005, ge=0.001, le=0.5)
    """The chance that an unchanged batch fails any of its four drift checks."""
    drift_min_shift: Share = 0.05
    """A share that moves by less is no drift, however large the batch."""
    drift_min_episodes: int = Field(50, ge=10)
    """The fewest on either side. A smaller batch is pooled with those before it."""
    drift_baseline_episodes: int = Field(1000, ge=10, le=100_000)
    """How far back the baseline reaches."""
