"""Turning a reviewer's edit into rows of the `reviews` table."""

import json

import polars as pl

from flora_assets.core.identity import digest
from flora_assets.curation.corrections import by_edit, is_on_actions
from flora_assets.curation.reviewed import variants
from flora_assets.errors import UsageError
from flora_assets.inference.request import Answer, BadAnswerError, Sample
from flora_assets.labels.answer_parsing import Variant, parse
from flora_assets.lake.review_tables import ACTION, span
from flora_assets.lake.table import Row
from flora_assets.review.episode import EpisodeReview
from flora_assets.review.messages import Edit

_ACTION_COLUMNS = [field.name for field in ACTION.fields]
_ACTIONS_NEEDED = {"add": 0, "merge": 2}


def edit_rows(episode: EpisodeReview, edit: Edit) -> list[Row]:
    """Return the columns that are particular to an edit, or raise `UsageError`."""
    whole = {"start_s": 0.0, "end_s": episode.duration_s}
    match edit.change:
        case "undo":
            return [{"undoes": _sequence_to_undo(episode, edit.target)}]
        case "redo":
            return _rows_to_redo(episode, edit.target)
        case "outcome":
            return [whole | {"label": "outcome", "score": _required(edit.score, "score")}]
        case "quality":
            interval = _interval(episode, edit.start_s, edit.end_s)
            return [interval | {"label": "dense", "quality": _required(edit.quality, "quality")}]
        case "grade":
            return [whole | _grade(episode, edit)]
        case "answer":
            return [whole | _answer(episode, edit)]
        case "accept" if not edit.segment_ids:
            return [whole | row for row in _accept_all(episode)]
        case "take" if not edit.new_ids:
            return [whole | {"label": "list"}]
    needed = len(edit.segment_ids) if edit.change == "take" else _ACTIONS_NEEDED.get(edit.change, 1)
    old = _named_actions(episode, edit, needed)
    common = {"label": "action", "replaced": [{n: e[n] for n in _ACTION_COLUMNS} for e in old]}
    return [new | common for new in _new_actions(episode, edit, old)]


def _sequence_to_undo(episode: EpisodeReview, target: str | None) -> int:
    edits = episode.corrections.edits()
    if not (rows := edits.get(target or next(reversed(edits), ""))):
        raise UsageError("There is nothing to undo.")
    sequence, made = int(rows[0]["sequence"]), {row["segment_id"] for row in rows}
    for later in (row for row in episode.corrections.standing() if row["sequence"] > sequence):
        changed = {action["segment_id"] for action in later["replaced"] or ()}
        is_on_its_list = rows[0]["label"] == "list" and is_on_actions(later)
        if later["label"] == "episode" or made & changed or is_on_its_list:
            raise UsageError(f"A later edit by {later['reviewer']} depends on this one.")
    return sequence


def _rows_to_redo(episode: EpisodeReview, target: str | None) -> list[Row]:
    corrections = episode.corrections
    rows = by_edit(row for row in corrections.counted if row["label"]).get(target or "")
    if not rows or target in corrections.edits():
        raise UsageError("There is nothing to redo.")
    needed = {action["segment_id"] for row in rows for action in row["replaced"] or ()}
    if not needed <= set(episode.reviewed.actions["segment_id"]):
        raise UsageError("Its actions have changed since it was undone.")
    return rows


def _named_actions(episode: EpisodeReview, edit: Edit, needed: int) -> list[Row]:
    actions = {row["segment_id"]: row for row in episode.reviewed.actions.to_dicts()}
    if not set(edit.segment_ids) <= set(actions):
        raise UsageError("The episode no longer has that action.")
    if len(set(edit.segment_ids)) != needed:
        raise UsageError(f"To {edit.change} takes {needed} of the episode's actions.")
    if len(set(edit.new_ids) - set(actions)) < len(edit.new_ids):
        raise UsageError("Each new action needs an id of its own.")
    return sorted((actions[id_] for id_ in set(edit.segment_ids)), key=span)


def _new_actions(episode: EpisodeReview, edit: Edit, old: list[Row]) -> list[Row]:
    given_ids = iter(edit.new_ids)

    def new(start: float, end: float, caption: str | None) -> Row:
        interval = _interval(episode, start, end)
        seed = episode.recording.revision, episode.corrections.sequence, interval
        segment_id = next(given_ids, digest(*seed, length=20))
        return interval | {"segment_id": segment_id, "caption": caption}

    if edit.change in ("add", "take"):
        return [new(edit.start_s, edit.end_s, edit.caption or None)]
    first = {name: old[0][name] for name in _ACTION_COLUMNS}
    (start, end), caption = span(first), first["caption"]
    match edit.change:
        case "caption":
            if not edit.caption:
                raise UsageError("A caption cannot be empty. Delete the action instead.")
            return [first | {"caption": edit.caption}]
        case "boundary":
            return [new(edit.start_s, edit.end_s, caption)]
        case "split":
            if not start < edit.start_s < end:
                raise UsageError("To split an action, move the playhead inside it.")
            return [new(start, edit.start_s, caption), new(edit.start_s, end, caption)]
        case "merge":
            return [new(start, max(end, old[1]["end_s"]), caption or old[1]["caption"])]
        case "delete":
            return [first | {"segment_id": None, "caption": None}]
    return [first]


def _grade(episode: EpisodeReview, edit: Edit) -> Row:
    rubric = variants(episode.current, "rubric").get(edit.name, {"steps": []})
    steps = rubric["steps"]
    grading = steps[edit.step]["grading"] if edit.step < len(steps) else []
    if edit.points not in [grade["points"] for grade in grading]:
        raise UsageError(f"The rubric {edit.name} has no such step, or no such grade for it.")
    scores = [edit.points if step == edit.step else None for step in range(len(steps))]
    return _about("rubric", rubric) | {"step_scores": scores}


def _answer(episode: EpisodeReview, edit: Edit) -> Row:
    if not (question := episode.questions.get(edit.name)):
        raise UsageError(f"No question {edit.name} was asked about this episode.")
    is_per_action = edit.name in variants(episode.current, "action_answers")
    try:
        value = parse(question, Answer((Sample(edit.value),)))["value"]
    except BadAnswerError as error:
        raise UsageError(f"{edit.name}: {error}.") from None
    row = _about("answers", question) | {"value": value}
    for action in _named_actions(episode, edit, int(is_per_action)):
        row |= {name: action[name] for name in ("segment_id", "start_s", "end_s")}
    return row


def _about(label: str, variant: Variant) -> Row:
    return {"label": label, "name": variant["name"], "definition": json.dumps(variant)}


def _accept_all(episode: EpisodeReview) -> list[Row]:
    """Return the rows that accept every unreviewed label. What is unknown stays unknown."""
    reviewed, is_unreviewed = episode.reviewed, ~pl.col("is_reviewed")
    actions = reviewed.actions.filter(is_unreviewed).select(_ACTION_COLUMNS).to_dicts()
    runs = reviewed.runs.filter(is_unreviewed).select("start_s", "end_s", "quality", "rationale")
    scores = reviewed.outcomes.filter(is_unreviewed)["score"].drop_nulls()
    rubrics, others = variants(episode.current, "rubric"), reviewed.others
    grades = others["rubric"].filter(pl.col("rubric").is_in(list(rubrics)))
    is_shown = pl.col("segment_id").is_in(reviewed.actions["segment_id"].to_list())
    answers = pl.concat([others["answers"], others["action_answers"].filter(is_shown)])
    return [
        {"label": "episode"},
        *(action | {"label": "action", "replaced": [action]} for action in actions),
        *(run | {"label": "dense"} for run in runs.drop_nulls("quality").to_dicts()),
        *({"label": "outcome", "score": score} for score in scores),
        *(
            _about("rubric", rubrics[name]) | {"step_scores": points}
            for name, points in grades["rubric", "step_scores"].drop_nulls().rows()
        ),
        *(
            _about("answers", episode.questions[row["question"]])
            | {"segment_id": row["segment_id"], "value": row["value"]}
            for row in answers.filter(is_unreviewed).drop_nulls("value").to_dicts()
        ),
    ]


def _interval(episode: EpisodeReview, start: float, end: float) -> Row:
    start, end = round(max(0, start), 6), round(min(end, episode.duration_s), 6)
    if start >= end:
        raise UsageError("An interval must end after it starts, within the episode.")
    return {"start_s": start, "end_s": end}


def _required(value: int | None, name: str) -> int:
    if value is None:
        raise UsageError(f"This edit needs a {name}.")
    return value
