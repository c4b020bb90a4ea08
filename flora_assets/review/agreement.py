"""How often two reviewers agree, where both have judged the same label."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations

from flora_assets.curation.corrections import Corrections
from flora_assets.lake.table import Row

Subject = tuple[object, ...]
"""The kind of label, and then what tells it from the recording's others."""


def agreement(recordings: Iterable[Corrections]) -> list[Row]:
    """Return a row for each pair of reviewers and kind of label that they overlap on."""
    agreed = defaultdict(list)
    for corrections in recordings:
        for (kind, *_), by_reviewer in _judgments(corrections).items():
            for one, other in combinations(sorted(by_reviewer), 2):
                agreed[one, other, kind].append(by_reviewer[one] == by_reviewer[other])
    return [
        {"reviewers": [one, other], "label": kind, "both": len(each), "agreed": sum(each)}
        for (one, other, kind), each in sorted(agreed.items())
    ]


def _judgments(corrections: Corrections) -> dict[Subject, dict[str, object]]:
    """Return what each reviewer last said. Accepting an episode says what stands at the time."""
    said: dict[Subject, dict[str, object]] = defaultdict(dict)
    standing: dict[Subject, object] = {}
    for row in corrections.standing():
        own = dict(standing) if row["label"] == "episode" else dict(_said_in(row))
        replaced = [("actions", old["segment_id"]) for old in row["replaced"] or ()]
        for subject, value in (dict.fromkeys(replaced) | own).items():
            said[subject][row["reviewer"]] = value
        standing = {key: value for key, value in standing.items() if key not in replaced} | own
    return said


def _said_in(row: Row) -> Iterator[tuple[Subject, object]]:
    match row["label"]:
        case "action" if row["segment_id"]:
            yield ("actions", row["segment_id"]), row["caption"]
        case "outcome":
            yield ("outcomes",), row["score"]
        case "answers":
            yield ("answers", row["definition"], row["segment_id"]), row["value"]
        case "rubric":
            for step, points in enumerate(row["step_scores"]):
                if points is not None:
                    yield ("rubric steps", row["definition"], step), points
