"""A migrated review shows the actions that the earlier formats' matching gave it."""

import pytest

from flora_assets.catalog.migrations.reviews import listed_actions
from flora_assets.curation.corrections import Corrections


def action(start, end, caption="model"):
    return {"segment_id": f"{start}-{end}", "start_s": start, "end_s": end, "caption": caption}


OTHER_HAND = action(1, 5, "own") | {"replaced": [action(1, 5)], "spared": [action(1.4, 5.5)]}
DELETION = action(2, 4) | {"segment_id": None, "replaced": [action(2, 4)]}


@pytest.mark.parametrize(
    ("reviews", "said", "shown"),
    [
        ([OTHER_HAND], [(1, 5), (1.4, 5.5)], [(1, 5), (1.4, 5.5)]),
        ([OTHER_HAND], [(0.9, 5.1), (1.5, 5.4), (4.5, 9)], [(1, 5), (1.5, 5.4), (4.5, 9)]),
        ([DELETION], [(2.1, 4.2), (6, 7)], [(6, 7)]),
        ([action(9, 11, "added")], [(0, 4), (9.2, 11)], [(0, 4), (9, 11)]),
        ([action(1, 2, "added"), {"label": "episode"}], [(5, 6)], [(1, 2)]),
    ],
)
def test_the_list_is_what_was_shown(reviews, said, shown):
    usual = {"label": "action", "replaced": [], "spared": [], "listed": None}
    usual |= dict.fromkeys(("undoes", "queue", "segment_id"))
    rows = [usual | {"sequence": n} | row for n, row in enumerate(reviews, start=1)]
    rows[0]["listed"] = listed_actions(rows, [action(*span) for span in said])
    actions = Corrections(rows).actions([action(20, 21)])
    assert [(each["start_s"], each["end_s"]) for each in actions] == shown
