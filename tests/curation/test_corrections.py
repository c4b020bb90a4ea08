from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flora_assets.curation.corrections import Corrections


def action(start, end, caption="model"):
    return {"segment_id": f"{start}-{end}", "start_s": start, "end_s": end, "caption": caption}


def history(*rows):
    usual = {"label": "action", "undoes": None, "replaced": [], "spared": [], "rationale": None}
    return Corrections([usual | {"sequence": n} | row for n, row in enumerate(rows, start=1)])


def shown(corrections, *said):
    rows = corrections.actions([action(*span) for span in said])
    return [(row["start_s"], row["end_s"], row["caption"]) for row in rows]


def test_a_correction_outlives_new_boundaries_and_spares_the_other_hand():
    own = history(action(1, 5, "own") | {"replaced": [action(1, 5)], "spared": [action(1.4, 5.5)]})
    assert shown(own, (1, 5), (1.4, 5.5)) == [(1, 5, "own"), (1.4, 5.5, "model")]
    assert shown(own, (0.9, 5.1), (1.5, 5.4), (4.5, 9)) == [
        (1, 5, "own"),
        (1.5, 5.4, "model"),
        (4.5, 9, "model"),
    ]


def test_a_better_model_does_not_double_a_split_or_an_added_action():
    whole = {"replaced": [action(0, 8)]}
    own = history(action(0, 4, "a") | whole, action(4, 8, "b") | whole, action(9, 11, "c"))
    assert shown(own, (0, 4.1), (4.1, 8), (9.2, 11)) == [(0, 4, "a"), (4, 8, "b"), (9, 11, "c")]


def test_a_deleted_action_stays_away_until_that_is_undone():
    deletion = action(2, 4) | {"segment_id": None, "replaced": [action(2, 4)]}
    assert shown(history(deletion), (2.1, 4.2)) == []
    assert shown(history(deletion, {"label": None, "undoes": 1}), (2, 4)) == [(2, 4, "model")]


def test_a_merge_takes_the_place_of_the_same_action_from_a_later_model():
    halves = {"replaced": [action(11.5, 15), action(15, 20.5)], "spared": [action(9.5, 21.4)]}
    merge = action(11.5, 20.5, "own") | halves | {"segment_id": "own"}
    assert shown(history(merge), (11.5, 20.5)) == [(11.5, 20.5, "own")]
    assert shown(history(merge), (9.4, 21.4)) == [(9.4, 21.4, "model"), (11.5, 20.5, "own")]


def test_an_accepted_episode_takes_no_new_action():
    assert shown(history(action(1, 2, "own"), {"label": "episode"}), (5, 6)) == [(1, 2, "own")]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 10), st.integers(1, 3)), min_size=1))
def test_painted_runs_tile_the_episode_and_the_last_coat_shows(coats):
    seconds, rows = [3] * 4 + [None] * 6, []
    for start, length, quality in coats:
        end = min(10, start + length)
        seconds[start:end] = [quality] * (end - start)
        rows.append({"label": "dense", "start_s": start, "end_s": end, "quality": quality})
    said = [{"start_s": 0, "end_s": 4, "quality": 3}, {"start_s": 4, "end_s": 10, "quality": None}]
    runs = history(*rows).runs(said, 10)
    assert all(a["end_s"] == b["start_s"] for a, b in pairwise(runs))
    assert [r["quality"] for r in runs for _ in range(r["start_s"], r["end_s"])] == seconds
    progress = max(run.get("progress_end", 0) for run in runs)
    assert progress == pytest.approx((seconds.count(3) + seconds.count(2) / 2) / 10)
