"""Answers to questions: the share that equal the reference."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

from flora_assets.evaluation.case import Case
from flora_assets.evaluation.statistics import Metric, Scored, share
from flora_assets.lake.table import Row

METRICS: dict[str, Metric] = {"accuracy": share("right", "scored")}


def score(cases: Sequence[Case]) -> list[Scored]:
    """Score answers. The chance baseline gives each question its commonest reference."""
    truths: dict[str, Counter[object]] = defaultdict(Counter)
    for row in (row for case in cases for row in case.references):
        truths[row["question"]][_value(row)] += 1
    guesses = {question: counts.most_common(1)[0][0] for question, counts in truths.items()}
    scored = []
    for case in cases:
        said = {_subject(row): _value(row) for row in case.predicted}
        if rows := [row for row in case.references if _subject(row) in said]:
            ours = sum(said[_subject(row)] == _value(row) for row in rows)
            baseline = sum(guesses[row["question"]] == _value(row) for row in rows)
            tallies = ({"right": float(each), "scored": len(rows)} for each in (ours, baseline))
            scored.append(case.scored(*tallies))
    return scored


def _subject(row: Row) -> tuple[str, str | None]:
    return row["question"], row["segment_id"]


def _value(row: Row) -> object:
    text = row["value"].strip().lower()
    with suppress(ValueError):
        return float(text)
    return {"yes": "true", "no": "false"}.get(text, text)
