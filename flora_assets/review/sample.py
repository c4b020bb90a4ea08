"""A random sample of actions, as many of each skill, and the accuracy that its reviews give."""

from collections import defaultdict
from dataclasses import dataclass

from flora_assets.curation.corrections import Corrections
from flora_assets.evaluation.statistics import wilson
from flora_assets.lake.table import Row
from flora_assets.review.index import Snapshot

_DRAWN = """
    SELECT sample.*, revision FROM sample JOIN listing USING (episode_id)
    ORDER BY turn, population DESC, skill
"""


@dataclass(frozen=True)
class Accuracy:
    value: float
    low: float
    high: float
    judged: int
    coverage: float
    """The share of all actions whose skill has a verdict. The estimate speaks for those."""


def drawn(index: Snapshot, corrections: dict[str, Corrections]) -> list[Row]:
    """In the order to review them, each with its verdict: `right`, `wrong` or None."""
    rows = [
        row | {"verdict": _verdict(row, corrections.get(row["revision"], Corrections()))}
        for row in index.rows(_DRAWN)
    ]
    return [row for row in rows if row["verdict"] != "of another model"]


def _verdict(action: Row, corrections: Corrections) -> str | None:
    """Right if it was accepted, and never changed."""
    seen = [
        (row["change"], old["caption"])
        for row in corrections.standing("action")
        for old in row["replaced"]
        if old["segment_id"] == action["segment_id"]
    ]
    if not seen:
        return "of another model" if corrections.is_complete else None
    if seen[0][1] != action["caption"]:
        return "of another model"
    return "right" if all(change == "accept" for change, _ in seen) else "wrong"


def accuracy(sample: list[Row]) -> Accuracy | None:
    """Each skill weighs as its share of all actions. The interval is Wilson's, at Kish's size."""
    population = {row["skill"]: row["population"] for row in sample}
    verdicts = defaultdict(list)
    for row in sample:
        if row["verdict"]:
            verdicts[row["skill"]].append(row["verdict"] == "right")
    if not verdicts:
        return None
    covered = sum(population[skill] for skill in verdicts)
    strata = [(population[skill] / covered, each) for skill, each in verdicts.items()]
    value = min(1, sum(weight * sum(each) / len(each) for weight, each in strata))
    size = 1 / sum(weight**2 / len(each) for weight, each in strata)
    judged = sum(map(len, verdicts.values()))
    return Accuracy(value, *wilson(value, size), judged, covered / sum(population.values()))
