from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flora_assets.curation.corrections import Corrections


def history(*rows):
    usual = {"label": "action", "undoes": None, "queue": None, "rationale": None}
    return Corrections([usual | {"sequence": n} | row for n, row in enumerate(rows, start=1)])


def test_accepting_or_moving_an_action_keeps_what_its_grip_showed_and_a_new_caption_does_not():
    grip = {"segment_id": "a", "start_s": 1, "end_s": 2, "caption": "Grasp.", "event": "pick"}
    edit = grip | {"replaced": [grip], "listed": [grip]}
    for change, event in (({}, "pick"), ({"end_s": 3}, "pick"), ({"caption": "Push."}, None)):
        assert [each["event"] for each in history(edit | change).actions([])] == [event]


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
