"""The rules that corrections keep, over random edits and relabelings."""

from types import SimpleNamespace

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from flora_assets.curation.corrections import Corrections
from flora_assets.errors import UsageError
from flora_assets.lake.review_tables import ACTION, REVIEWS
from flora_assets.review.edit_rows import edit_rows
from flora_assets.review.edits import with_list
from flora_assets.review.messages import Edit

INTERVALS = st.tuples(st.integers(0, 12), st.integers(1, 8)).map(lambda n: (n[0], n[0] + n[1]))
LABELINGS = st.sets(INTERVALS, max_size=5)
NAMED = {"add": 0, "merge": 2, "undo": 0, "relabel": 0, "take": 0}
CHANGES = st.sampled_from([*NAMED, "accept", "caption", "boundary", "split", "delete"])


def model_rows(intervals):
    rows = ({"segment_id": f"{s}-{e}", "start_s": s, "end_s": e} for s, e in sorted(intervals))
    return [row | {"caption": "model"} for row in rows]


def after(history, said, edit):
    shown = pl.DataFrame(history.actions(said), ACTION.to_schema() | {"is_reviewed": pl.Boolean})
    episode = SimpleNamespace(
        duration_s=20,
        recording=SimpleNamespace(revision="r"),
        corrections=history,
        reviewed=SimpleNamespace(actions=shown),
        said=said,
    )
    rows = [row | {"sequence": history.sequence + 1} for row in edit_rows(episode, edit)]
    return Corrections([*history.history, *REVIEWS.frame(with_list(episode, rows)).to_dicts()])


def ids(actions, is_reviewed=(True, False)):
    return {each["segment_id"] for each in actions if each["is_reviewed"] in is_reviewed}


@settings(max_examples=150)
@given(LABELINGS, st.lists(st.tuples(CHANGES, INTERVALS, LABELINGS, st.randoms()), max_size=12))
def test_edits_and_relabelings(labeling, steps):
    history, said, earlier, is_own = Corrections(), model_rows(labeling), [], False
    for change, (start, end), relabeled, chance in steps:
        shown = history.actions(said)
        if change == "relabel":
            now = history.actions(said := model_rows(relabeled))
            assert now == (shown if is_own else Corrections().actions(said))
            continue
        named = [each["segment_id"] for each in shown]
        if len(named) < NAMED.get(change, 1):
            continue
        named = chance.sample(named, NAMED.get(change, 1))
        edit = Edit(change=change, segment_ids=named, start_s=start, end_s=end, caption="own")
        try:
            edited = after(history, said, edit)
        except UsageError:
            continue
        now = edited.actions(said)
        if change == "undo":
            before, is_own = earlier.pop()
            assert now == before.actions(said), "an undo leaves no trace"
        else:
            earlier.append((history, is_own))
            if is_own := change != "take":
                assert ids(now, [False]) == ids(shown, [False]) - set(named), "no other changes"
                assert ids(now, [True]) >= ids(shown, [True]) - set(named)
            else:
                assert now == Corrections().actions(said)
        history = edited
