"""Ground truth for made-up episodes, and the answers of a model that sees it."""

import json
import random
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

TICK = 0.05


@dataclass
class Truth:
    duration: float
    actions: list = field(default_factory=list)
    """(start, end) in seconds."""
    faults: list = field(default_factory=list)
    """(start, end, quality)."""
    score: int = 5
    fps: int = 10

    def quality_at(self, time):
        return min((q for start, end, q in self.faults if start <= time < end), default=3)


def two_handed(seed, duration=60, longest=9):
    """Each hand works through its own actions, with pauses between them."""
    chance, actions = random.Random(seed), []
    for _ in ("left", "right"):
        time = chance.uniform(0.2, 3)
        while (end := time + chance.uniform(1.5, longest)) < duration - 0.2:
            actions.append((round(time / TICK) * TICK, round(end / TICK) * TICK))
            time = end + chance.choice([0, chance.uniform(0.3, 4)])
    return Truth(duration, sorted(actions))


def segments_answer(truth, origin, valid, jitter=0.0, lost_flags=0.0):
    """Every action in view. Ends are off by a normal error whose deviation is `jitter` seconds."""
    chance, rows = random.Random(f"{truth.actions} {origin:.2f}"), []
    first, last = valid
    for start, end in truth.actions:
        s, e = round((start - origin) / TICK), round((end - origin) / TICK)
        if e <= first or s >= last:
            continue
        lo, ro = s < first, e > last
        s = first if lo else max(first, s + round(chance.gauss(0, jitter) / TICK))
        e = last if ro else min(last, e + round(chance.gauss(0, jitter) / TICK))
        lo, ro = (flag and chance.random() >= lost_flags for flag in (lo, ro))
        if s < e:
            rows.append({"s": s, "e": e, "lo": lo, "ro": ro})
    # Any other order would leak which action is which.
    return json.dumps({"segments": sorted(rows, key=lambda row: tuple(row.values()))})


def f1(pairs, threshold):
    """Pooled over (predicted, reference) lists of intervals."""
    matched = total = 0
    for predicted, reference in pairs:
        total += len(predicted) + len(reference)
        if predicted and reference:
            a, b = np.array(predicted)[:, None], np.array(reference)
            overlap = np.minimum(a[..., 1], b[:, 1]) - np.maximum(a[..., 0], b[:, 0])
            union = np.maximum(a[..., 1], b[:, 1]) - np.minimum(a[..., 0], b[:, 0])
            partners = maximum_bipartite_matching(csr_array(overlap / union >= threshold))
            matched += (partners >= 0).sum()
    return 2 * matched / total
