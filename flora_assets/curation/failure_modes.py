"""Sorting a model's English rationales into failure modes, by the taxonomy's phrases."""

import re
from collections.abc import Iterator
from functools import cache

from flora_assets.config.taxonomy import Taxonomy
from flora_assets.curation.reviewed import Reviewed
from flora_assets.curation.skills import UNMAPPED, stems
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.lake.table import Row

_NEGATIONS = {"no", "not", "never", "without", "nor", "avoids", "avoiding", "nothing"}
_NEGATIONS |= {"nearly", "almost"}
_NEGATED_LIST = re.compile(r"\b(no|without) \w+( \w+)?(,? (or|nor) \w+|, \w+(?=,| or| nor))+")
_SKIPPED = {"a", "an", "the", "its", "their"}


class FailureReader:
    """Finds the failure modes that a rationale names."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        self._modes = {
            tuple(_words(phrase)): mode
            for layer in taxonomy.layers()
            for mode, phrases in layer.failures.items()
            for phrase in phrases
        }

    def read(self, rationale: str) -> list[str]:
        """Return its modes, or `unmapped`. The longest phrase wins, and a negated one is none."""
        found = set()
        text = _NEGATED_LIST.sub("", rationale.lower())
        for words in map(_words, re.split(r"[,;.]| but | and (?:then )?", text)):
            for start in range(len(words)):
                phrases = [phrase for phrase in self._modes if _matches(phrase, words[start:])]
                if phrases and _NEGATIONS.isdisjoint(words[max(0, start - 3) : start]):
                    found.add(self._modes[max(phrases, key=len)])
        return sorted(found) or [UNMAPPED]


def failure_rows(
    labels: BatchLabels, reviewed: Reviewed, taxonomy: Taxonomy, success_score: int
) -> Iterator[Row]:
    """Yield a row for each mode of each poor stretch, and of each failed outcome's rationale."""
    read = cache(FailureReader(taxonomy).read)
    columns = "episode_id", "start_s", "end_s", "quality", "rationale"
    runs = reviewed.runs.select(columns).filter(reviewed.runs["quality"] < 3)
    failed = reviewed.outcomes.filter(reviewed.outcomes["score"] < success_score)
    reasons = labels.stored_rows("outcome").join(failed, "episode_id", "semi")
    for row in (*runs.to_dicts(), *reasons.select("episode_id", "rationale").to_dicts()):
        if row["rationale"] or "quality" in row:
            yield from (row | {"mode": mode} for mode in read(row["rationale"] or ""))


def _words(text: str) -> list[str]:
    spelled_out = re.sub(r"n['\u2019]t\b|(?<=can)not", " not", text.replace("can't", "cannot"))
    return [word for word in re.findall(r"\.\.\.|\w+", spelled_out) if word not in _SKIPPED]


def _matches(phrase: tuple[str, ...], words: list[str]) -> bool:
    """Return whether the words begin with the phrase, in any tense. `...` is up to four words."""
    if not phrase:
        return True
    if phrase[0] == "...":
        return any(_matches(phrase[1:], words[skipped:]) for skipped in range(5))
    return bool(words) and phrase[0] in stems(words[0]) and _matches(phrase[1:], words[1:])
