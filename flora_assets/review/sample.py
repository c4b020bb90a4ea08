"""A random sample of actions, stratified by skill, and the accuracy estimated from its reviews."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from operator import itemgetter

from flora_assets.curation.corrections import Corrections
from flora_assets.evaluation.statistics import wilson
from flora_assets.lake.table import Row
from flora_assets.review.index import IndexSnapshot

_OTHER_MODEL = "of another model"
"""The verdict of an action whose review was of another model's labels."""
_DRAWN = """
    WITH firsts AS (
        -- Copies of a video share their reviews, so only the first that is labeled is drawn.
        FROM labeled
        QUALIFY row_number() OVER (PARTITION BY revision ORDER BY arrived_at, recording_id) = 1
    )
    SELECT candidates.* EXCLUDE (population), populations.population, revision,
           row_number() OVER (PARTITION BY skill ORDER BY draw) AS turn
    FROM candidates
    JOIN firsts USING (episode_id)
    JOIN (
        SELECT skill, sum(population)::BIGINT AS population
        FROM (SELECT DISTINCT batch_id, skill, population FROM candidates)
        SEMI JOIN firsts USING (batch_id) GROUP BY 1
    ) AS populations USING (skill)
    QUALIFY turn <= 20 ORDER BY turn, populations.population DESC, skill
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
        row | _verdict(row, corrections.get(row["revision"], Corrections()))
        for row in index.cached_rows(_DRAWN)
    ]
    return [row for row in rows if row["verdict"] != _OTHER_MODEL]


def after(sample: list[Row], segment_id: str, taken: Collection[str]) -> Row | None:
    """Return the next sampled action without a verdict, except in these revisions."""
    ids = [row["segment_id"] for row in sample]
    later = sample[ids.index(segment_id) + 1 if segment_id in ids else 0 :]
    return next((r for r in later if not r["verdict"] and r["revision"] not in taken), None)


def _verdict(action: Row, corrections: Corrections) -> Row:
    """The verdict is `right` if the action was accepted and never changed."""
    edits = [
        (row["change"], old["caption"], row["queue"])
        for row in corrections.on_actions
        for old in row["replaced"] or ()
        if old["segment_id"] == action["segment_id"]
    ]
    if not edits:
        listed, same = corrections.listed, itemgetter("segment_id", "caption")
        is_shown = listed is None or same(action) in map(same, listed)
        return {"verdict": None if is_shown else _OTHER_MODEL}
    if edits[0][1] != action["caption"]:
        return {"verdict": _OTHER_MODEL}
    return {
        "verdict": "right" if all(change == "accept" for change, _, _ in edits) else "wrong",
        "is_from_another_queue": all(queue not in ("sample", None) for _, _, queue in edits),
    }


def _counted(drawn_of_skill: list[Row]) -> list[Row]:
    """Return the verdicts as far as the draw has been worked through, with no gap.

    Before that point, one from another queue counts too: leaving it out would bias the rest.
    """
    rows = list(takewhile(itemgetter("verdict"), drawn_of_skill))
    while rows and rows[-1].get("is_from_another_queue"):
        rows.pop()
    return rows


def blockers(sample: list[Row]) -> list[tuple[Row, int]]:
    """Return each skill's first action without a verdict, and how many verdicts wait for it."""
    found = []
    for skill in dict.fromkeys(row["skill"] for row in sample):
        own = [row for row in sample if row["skill"] == skill]
        later = list(dropwhile(itemgetter("verdict"), own))
        if waiting := sum(bool(r["verdict"]) and not r["is_from_another_queue"] for r in later):
            found.append((later[0], waiting))
    return sorted(found, key=lambda pair: -pair[1])


def accuracy(sample: list[Row]) -> Accuracy | None:
    """Estimate the accuracy, weighting each skill by its share of all actions.

    The interval is a Wilson interval at Kish's effective sample size.
    """
    population = {row["skill"]: row["population"] for row in sample}
    verdicts = {
        skill: [row["verdict"] == "right" for row in rows]
        for skill in population
        if (rows := _counted([row for row in sample if row["skill"] == skill]))
    }
    if not verdicts:
        return None
    covered = sum(population[skill] for skill in verdicts)
    strata = [(population[skill] / covered, each) for skill, each in verdicts.items()]
    value = min(1, sum(weight * sum(each) / len(each) for weight, each in strata))
    size = 1 / sum(weight**2 / len(each) for weight, each in strata)
    judged = sum(map(len, verdicts.values()))
    return Accuracy(value, *wilson(value, size), judged, covered / sum(population.values()))
