"""A random sample of actions, stratified by skill, and the accuracy estimated from its reviews."""

from collections import defaultdict
from dataclasses import dataclass

from flora_assets.curation.corrections import Corrections
from flora_assets.evaluation.statistics import wilson
from flora_assets.lake.table import Row
from flora_assets.review.index import IndexSnapshot

_OTHER_MODEL = "of another model"
"""The verdict of an action whose review was of another model's labels."""
_DRAWN = """
    SELECT sample.*, revision FROM sample JOIN listing USING (episode_id)
    ORDER BY turn, population DESC, skill
"""


@dataclass(frozen=True)
class Accuracy:
    """The estimated share of correct actions, with its 95% interval."""

    value: float
    low: float
    high: float
    judged: int
    coverage: float
    """The share of all actions whose skill has a verdict. The estimate covers only those."""


def drawn(index: IndexSnapshot, corrections: dict[str, Corrections]) -> list[Row]:
    """Return the sampled actions in review order, each with `right`, `wrong` or None as verdict."""
    rows = [
        row | {"verdict": _verdict(row, corrections.get(row["revision"], Corrections()))}
        for row in index.rows(_DRAWN)
    ]
    return [row for row in rows if row["verdict"] != _OTHER_MODEL]


def _verdict(action: Row, corrections: Corrections) -> str | None:
    """Return `right` if the action was accepted and never changed, or None if unreviewed."""
    edits = [
        (row["change"], old["caption"])
        for row in corrections.standing("action")
        for old in row["replaced"]
        if old["segment_id"] == action["segment_id"]
    ]
    if not edits:
        return _OTHER_MODEL if corrections.is_complete else None
    if edits[0][1] != action["caption"]:
        return _OTHER_MODEL
    return "right" if all(change == "accept" for change, _ in edits) else "wrong"


def accuracy(sample: list[Row]) -> Accuracy | None:
    """Estimate the accuracy, weighting each skill by its share of all actions.

    The interval is a Wilson interval at Kish's effective sample size.
    """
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
