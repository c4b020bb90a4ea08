from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flora_assets.evaluation import captions, cost, dense, outcome, rubric, segments
from flora_assets.evaluation.case import Case
from flora_assets.evaluation.judge import caption_quality
from flora_assets.evaluation.statistics import Scored, figures, measure, share, wilson
from flora_assets.labels.matching import match, snap

spans = st.lists(
    st.tuples(st.integers(0, 6), st.integers(1, 6)).map(lambda s: (s[0], s[0] + s[1])), max_size=4
)


def rows(*intervals, **columns):
    return [
        {"start_s": start, "end_s": end} | {name: values[n] for name, values in columns.items()}
        for n, (start, end) in enumerate(intervals)
    ]


def values(module, scored):
    return {each.metric: each for each in figures(module.METRICS, scored)}


def test_segmentation_f1():
    tally = segments.tally([(0, 2), (2, 4), (8, 9)], [(0, 2), (2, 4)])
    assert measure(segments.METRICS["f1@0.5"], [tally]) == 0.8


def test_only_wgo_snaps_the_outer_ends():
    assert snap([(4, 7), (1, 3)], [(0, 3), (4, 9)]) == [(4, 9), (0, 3)]
    tally = segments.tally([(4, 7), (1, 3)], [(0, 3), (4, 9)])
    assert [measure(segments.METRICS[m], [tally]) for m in ("f1@0.75", "wgo_f1@0.75")] == [0, 1]


def test_joint_f1_keeps_missing_captions_in_the_denominator():
    predicted = rows((0, 2), (2, 4), (8, 9), caption=["a", "b", None])
    references, grades = rows((0, 2), (2, 4), caption="AB"), {("A", "a"): 0.8, ("B", "b"): 0.5}
    tally = captions.DENSE_CAPTION.tally(predicted, references, grades)
    assert measure(captions.METRICS["joint_f1@0.5"], [tally]) == pytest.approx(0.52)
    predicted[1]["caption"] = None
    tally = captions.DENSE_CAPTION.tally(predicted, references, grades)
    assert measure(captions.METRICS["joint_f1@0.5"], [tally]) == pytest.approx(0.32)


def test_caption_quality():
    findings = dict.fromkeys(("action", "identity"), "covered") | {"detail": "missing"}
    assert caption_quality(findings | {"coordination": "missing"}) == pytest.approx(0.857, abs=5e-4)
    assert caption_quality(findings | {"coordination": "wrong"}) == pytest.approx(0.75)


@given(spans, spans, st.sampled_from([0.3, 0.5, 0.75]), st.randoms(use_true_random=False))
def test_matching_equals_brute_force(predicted, reference, threshold, chance):
    worth = {(i, j): chance.randint(0, 8) / 8 for i in range(4) for j in range(4)}

    def fits(i, j):
        if i >= len(predicted) or j >= len(reference):
            return False
        a, b = set(range(*predicted[i])), set(range(*reference[j]))
        return len(a & b) / len(a | b) >= threshold

    def merit(pairs):
        return len(pairs), sum(worth[pair] for pair in pairs)

    every = ([pair for pair in enumerate(order) if fits(*pair)] for order in permutations(range(4)))
    found = match(predicted, reference, threshold, lambda i, j: worth[i, j])
    assert all(fits(*pair) for pair in found)
    assert merit(found) == max(map(merit, every))


def test_outcome_error_rank_and_progress():
    def case(name, task, said, expected, score):
        predicted, reference = {"score": said, "expected_score": expected}, {"score": score}
        return Case(f"d/{name}", task, 4, [predicted], [reference | {"quality_label": None}])

    cases = [case(0, "a", 1, 1.2, 1), case(1, "a", 4, 4, 3), case(2, "a", 4, 4, 5)]
    cases += [case(3, "b", 5, None, 1), case(4, "b", 1, None, 5)]
    stalls = rows((0, 2), (2, 4), progress_start=[0, 0.5], progress_end=[0.5, 0.5])
    found = values(outcome, outcome.score(cases, {"d/2": stalls, "d/0": stalls[1:]}))
    assert (found["mae"].value, found["mae"].chance) == (2, 1.6)
    assert found["kendall_tau_a"].value == pytest.approx((2 / 3 - 1) / 2), "a tie counts as none"
    assert found["voc"].value == pytest.approx(0.9487, abs=1e-4)


def test_dense_metrics_count_unknown_time_as_missed():
    references = rows((0, 10), (0, 2), (2, 4), quality=[3, 1, 2])
    predicted = rows((0, 1), (1, 3), (4, 5), (5, 10), quality=[1, 2, 1, 3])
    found = values(dense, dense.score([Case("d/0", None, 10, predicted, references)]))
    assert {name: figure.value for name, figure in found.items()} == pytest.approx(
        {
            "macro_f1": (1 / 2 + 1 / 2 + 10 / 11) / 3,
            "balanced_accuracy": (1 / 2 + 1 / 2 + 5 / 6) / 3,
            "not_normal_f1": 3 / 4,
            "failure_recall": 1 / 2,
            "normal_called_failure": 1 / 6,
        }
    )
    assert found["balanced_accuracy"].chance == pytest.approx(1 / 3)


def test_rubric_distance_is_summed_over_steps():
    said, truth = ([{"rubric": "r", "step_scores": s}] for s in ([0.1, 0.15, 0.5], [0.2, 0, 0.5]))
    found = values(rubric, rubric.score([Case("d/0", None, 1, said, truth)]))
    assert found["l1"].value == pytest.approx(0.25)


def test_cost_and_coverage():
    assert cost.cost_per_video_hour(10, 8, 50, 1.24543, 1.23495) == pytest.approx(0.7224, abs=5e-5)
    assert cost.busy_seconds([(0, 4), (1, 2), (3, 5), (9, 10)]) == 6
    pool = [("cup", "arm")] * 4 + [("mug", "arm")] * 12
    assert cost.coverage(pool, pool) == 2
    assert cost.coverage(pool[:1], pool) == 0.5 / 2 + 0.25


def test_intervals_resample_episodes_and_subsets_count_alike():
    scored = [
        Scored(str(n), "big" if n < 90 else "small", {"a": n >= 90, "b": 1}, {}) for n in range(100)
    ]
    (figure,) = figures({"m": share("a", "b")}, scored)
    assert (figure.value, figure.subset_mean, figure.chance) == (0.1, 0.5, None)
    assert (figure.low, figure.high) == pytest.approx((0.045, 0.16), abs=0.011)
    assert figures({"m": share("a", "b")}, scored[:1])[0].low is None
    assert wilson(0.5, 100) == pytest.approx((0.404, 0.596), abs=1e-3)
