"""The rules that corrections keep, over random edits and relabelings."""

from types import SimpleNamespace

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from flora_assets.curation.corrections import Corrections, span
from flora_assets.errors import UsageError
from flora_assets.lake.review_tables import ACTION, REVIEWS
from flora_assets.review.edit_rows import edit_rows
from flora_assets.review.messages import Edit

INTERVALS = st.tuples(st.integers(0, 12), st.integers(1, 8)).map(lambda n: (n[0], n[0] + n[1]))
LABELINGS = st.sets(INTERVALS, max_size=5)
NAMED = {"add": 0, "merge": 2, "undo": 0, "relabel": 0}
CHANGES = st.sampled_from([*NAMED, "accept", "caption", "boundary", "split", "delete"])


def model_rows(intervals):
    rows = ({"segment_id": f"{s}-{e}", "start_s": s, "end_s": e} for s, e in sorted(intervals))
    return [row | {"caption": "model", "is_reviewed": False} for row in rows]


def after(history, shown, edit):
    episode = SimpleNamespace(
        duration_s=20,
        recording=SimpleNamespace(revision="r"),
        corrections=history,
        reviewed=SimpleNamespace(
            actions=pl.DataFrame(shown, ACTION.to_schema() | {"is_reviewed": pl.Boolean})
        ),
    )
    rows = [row | {"sequence": history.sequence + 1} for row in edit_rows(episode, edit)]
    return Corrections([*history.history, *REVIEWS.frame(rows).to_dicts()])


def ids(actions, is_reviewed):
    return {each["segment_id"] for each in actions if each["is_reviewed"] == is_reviewed}


@settings(max_examples=150)
@given(LABELINGS, st.lists(st.tuples(CHANGES, INTERVALS, LABELINGS, st.randoms()), max_size=12))
def test_edits_and_relabelings(labeling, steps):
    history, said, earlier = Corrections(), model_rows(labeling), []
    for change, (start, end), relabeled, chance in steps:
        shown = history.actions(said)
        if change == "relabel":
            own = [span(each) for each in shown if each["is_reviewed"]]
            now = history.actions(said := model_rows(relabeled | set(own[:1])))
            assert ids(now, True) == ids(shown, True), "relabeling keeps the reviewers' actions"
            seen = {span(each) for row in history.standing("action") for each in row["spared"]}
            copies = {span(each) for each in now if not each["is_reviewed"]} & set(own)
            assert copies <= seen, "and doubles none, unless the reviewer saw both"
            continue
        named = [each["segment_id"] for each in shown]
        if len(named) < NAMED.get(change, 1):
            continue
        named = chance.sample(named, NAMED.get(change, 1))
        edit = Edit(change=change, segment_ids=named, start_s=start, end_s=end, caption="own")
        try:
            edited = after(history, shown, edit)
        except UsageError:
            continue
        now = edited.actions(said)
        assert len({each["segment_id"] for each in now}) == len(now)
        if change == "undo":
            assert now == earlier.pop().actions(said), "an undo leaves no trace"
        else:
            earlier.append(history)
            assert ids(now, False) == ids(shown, False) - set(named), "no other comes or goes"
            assert ids(now, True) >= ids(shown, True) - set(named)
        history = edited
