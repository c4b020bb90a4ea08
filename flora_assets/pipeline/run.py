"""What the ops of one run share."""

from dataclasses import dataclass, field

from flora_assets.models.budget import Budget
from flora_assets.pipeline.progress import Progress


@dataclass(frozen=True)
class Run:
    progress: Progress = field(default_factory=Progress)
    budget: Budget = field(default_factory=Budget)
    retry_failed: bool = False
