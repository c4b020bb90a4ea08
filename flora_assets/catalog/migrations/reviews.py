"""Giving each reviewed episode a list of actions of its own: the one that it has shown so far.

Earlier formats matched each correction against the model's current actions whenever they read it.
"""

from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from flora_assets.catalog.migrations.old_lake import OldLake
from flora_assets.catalog.views import connect
from flora_assets.labels.matching import Interval, match, tiou
from flora_assets.lake.review_tables import REVIEWS, span
from flora_assets.lake.table import Row

_SAME_ACTION_OVERLAP = 0.5
_MODELS_ACTIONS = """
    WITH actions AS (
        SELECT segments.*, caption, captions.status AS caption_status,
               if(captions.status NOTNULL, coalesce(captions.origin, 'model'), NULL) AS made_by,
               description NOTNULL AND coalesce(captions.status, 'held') = 'held' AS is_described
        FROM (FROM segments SEMI JOIN raw_reviews USING (revision)) AS segments
        LEFT JOIN captions USING (episode_id, segment_id)
        WHERE segments.status = 'ok'
        QUALIFY episode_id = min(episode_id) OVER (PARTITION BY segments.revision)
    )
    SELECT revision, segment_id, start_s, end_s, origin, hand,
           if(is_described, description, caption) AS caption,
           if(is_described, 'ok', coalesce(caption_status, 'no_caption')) AS status,
           if(is_described, event, NULL) AS event,
           if(is_described, origin, made_by) AS caption_origin,
           open_start OR open_end OR unresolved_seam AS is_uncertain
    FROM actions ORDER BY start_s, end_s, segment_id
"""


def list_reviewed_actions(old: OldLake) -> None:
    """Fill in `listed`, on each recording's first standing review of its actions."""
    if not (reviews := sorted(old.rows(REVIEWS.name), key=lambda row: row["sequence"])):
        return
    undone, standing = {(r["revision"], r["undoes"]) for r in reviews}, defaultdict(list)
    for row in reviews:
        is_on_actions = row["label"] == "episode" or row["replaced"] or row["segment_id"]
        if is_on_actions and (row["revision"], row["sequence"]) not in undone:
            standing[row["revision"]].append(row)
    said = connect(old.lake).sql(_MODELS_ACTIONS).pl().rows_by_key("revision", named=True)
    lists = [
        {
            "revision": key,
            "sequence": rows[0]["sequence"],
            "listed": listed_actions(rows, said[key]),
        }
        for key, rows in standing.items()
        if key in said
    ]
    keys = ["revision", "sequence"]
    schema = {name: REVIEWS.schema[name] for name in (*keys, "listed")}
    rows = old.lake.read(REVIEWS).drop("listed").join(pl.DataFrame(lists, schema), keys, "left")
    old.lake.replace(REVIEWS, rows)


def listed_actions(reviews: list[Row], said: list[Row]) -> list[Row]:
    """Return the model's actions that are still shown, and those that reviewers have replaced."""
    edits, replaced, made = defaultdict(list), dict[str, Row](), set[str]()
    for row in (row for row in reviews if row["label"] == "action"):
        edits[row["sequence"]].append(row)
        replaced |= {e["segment_id"]: e for e in row["replaced"] if e["segment_id"] not in made}
        made.add(row["segment_id"])
    is_complete = any(row["label"] == "episode" for row in reviews)
    alike = {(each["segment_id"], each["caption"]): each for each in said}
    return [
        *([] if is_complete else _still_shown(said, edits.values())),
        *(alike.get((id_, e["caption"]), e | {"status": "ok"}) for id_, e in replaced.items()),
    ]


def _still_shown(kept: list[Row], edits: Iterable[list[Row]]) -> list[Row]:
    spared, claimed = dict[str, Row](), list[Interval]()
    for rows in edits:
        old = {each["segment_id"]: each for row in rows for each in row["replaced"]}
        beside = {each["segment_id"]: each for row in rows for each in row["spared"]}
        new = {row["segment_id"]: row for row in rows if row["segment_id"]}
        spared = {id_: each for id_, each in (spared | beside).items() if id_ not in old}
        claimed += (edited := [span(each) for each in (*old.values(), *new.values())])
        kept = [each for each in kept if each["segment_id"] not in old | new]
        superseded = _superseded(list(map(span, kept)), claimed, [*map(span, spared.values())])
        kept = [
            each
            for each, is_superseded in zip(kept, superseded, strict=True)
            if not (is_superseded and _covered_share(span(each), edited))
            or each["segment_id"] in beside
        ]
    return kept


def _superseded(
    actions: list[Interval], claimed: list[Interval], spared: list[Interval]
) -> list[bool]:
    """Return whether reviewed intervals (`claimed`) cover each model action by half or more.

    This matters after relabeling, when the model's actions have new ids. An action does not count
    if it is more like one that a reviewer left in place (`spared`), such as the other hand's.
    """
    to_spared, to_claimed = tiou(actions, spared), tiou(actions, claimed)
    pairs = match(actions, spared, _SAME_ACTION_OVERLAP, lambda i, j: to_spared[i, j])
    successors = {i for i, j in pairs if to_spared[i, j] > to_claimed[i].max()}
    return [
        i not in successors and _covered_share(action, claimed) >= _SAME_ACTION_OVERLAP
        for i, action in enumerate(actions)
    ]


def _covered_share(interval: Interval, others: Iterable[Interval]) -> float:
    (start, end), covered = interval, 0.0
    reached = start
    for first, last in sorted(others):
        covered += max(0, min(last, end) - max(first, reached))
        reached = max(reached, last)
    return covered / (end - start)
