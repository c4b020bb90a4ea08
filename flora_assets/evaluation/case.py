"""What a scorer is given."""

from collections.abc import Sequence
from dataclasses import dataclass

from flora_assets.evaluation.statistics import Scored, Tally
from flora_assets.labels.matching import Interval
from flora_assets.lake.table import Row


@dataclass(frozen=True)
class Case:
    """One episode's labels, without failed rows, and its references."""

    episode_id: str
    task: str | None
    duration_s: float
    predicted: list[Row]
    references: list[Row]

    def scored(self, tally: Tally, chance: Tally) -> Scored:
        """Return the episode's result, from its tally and the chance baseline's tally."""
        subset = self.references[0].get("subset") or self.episode_id.partition("/")[0]
        return Scored(self.episode_id, subset, tally, chance)


def intervals(rows: Sequence[Row]) -> list[Interval]:
    """Return each row's start and end, in seconds."""
    return [(row["start_s"], row["end_s"]) for row in rows]
