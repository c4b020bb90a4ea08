"""What the ops of one run share."""

from dataclasses import dataclass, field

from flora_assets.inference.budget import Budget
from flora_assets.progress import Progress


@dataclass(frozen=True)
class RunContext:
    progress: Progress = field(default_factory=Progress)
    budget: Budget = field(default_factory=Budget)
    retry_failed: bool = False
