"""Pairing predicted intervals with reference ones."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Interval = tuple[float, float]
Pair = tuple[int, int]
CHANCE_CUT_S = 4


def tiou(predicted: Sequence[Interval], reference: Sequence[Interval]) -> NDArray[np.float64]:
    """Return the temporal intersection over union of each predicted and reference interval."""
    a, b = np.reshape(predicted, (-1, 1, 2)), np.reshape(reference, (-1, 2))
    overlap = np.minimum(a[..., 1], b[:, 1]) - np.maximum(a[..., 0], b[:, 0])
    hull = np.maximum(a[..., 1], b[:, 1]) - np.minimum(a[..., 0], b[:, 0])
    return np.asarray(overlap.clip(0) / hull)


def candidates(
    predicted: Sequence[Interval], reference: Sequence[Interval], threshold: float
) -> list[Pair]:
    """Return every (predicted, reference) index pair whose temporal IoU reaches `threshold`."""
    return [(i, j) for i, j in np.argwhere(tiou(predicted, reference) >= threshold - 1e-9).tolist()]


def match(
    predicted: Sequence[Interval],
    reference: Sequence[Interval],
    threshold: float,
    score: Callable[[int, int], float] = lambda i, j: 0,
) -> list[Pair]:
    """Return a one-to-one matching of the candidates with as many pairs as possible.

    Ties go to the matching with the highest total `score`, which is from 0 to 1 for each pair.
    """
    from scipy.optimize import linear_sum_assignment  # `flora sql` does not need SciPy.

    gains = np.zeros((len(predicted), len(reference)))
    for i, j in candidates(predicted, reference, threshold):
        gains[i, j] = len(reference) + 1 + score(i, j)
    best = zip(*linear_sum_assignment(gains, maximize=True), strict=True)
    return [(int(i), int(j)) for i, j in best if gains[i, j]]


def f1(predicted: Sequence[Interval], reference: Sequence[Interval], threshold: float) -> float:
    """Return the F1 score of the matching at this IoU threshold, or 1 if both lists are empty."""
    total = len(predicted) + len(reference)
    return 2 * len(match(predicted, reference, threshold)) / total if total else 1


def snap(predicted: Sequence[Interval], reference: Sequence[Interval]) -> list[Interval]:
    """Move the first start and the last end to those of the reference, as WGO-Bench does."""
    if not (predicted and reference):
        return list(predicted)
    snapped = np.array(predicted, float)
    snapped[snapped[:, 0].argmin(), 0] = min(start for start, _ in reference)
    snapped[snapped[:, 1].argmax(), 1] = max(end for _, end in reference)
    return [(start, end) for start, end in snapped.tolist()]


def even_cuts(duration: float) -> list[Interval]:
    """Return fixed-length intervals: the chance baseline of a segmenter that ignores the video."""
    return list(pairwise([*np.arange(0, duration, CHANCE_CUT_S).tolist(), duration]))


def word_overlap(a: str, b: str) -> float:
    """Return the Jaccard similarity of two texts' words."""
    ours, theirs = (set(re.findall(r"\w+", text.lower())) for text in (a, b))
    return len(ours & theirs) / len(ours | theirs) if ours or theirs else 1
