"""A batch's labels, with reviewers' corrections in place of the model's rows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from flora_assets.curation.corrections import Corrections
from flora_assets.labels.answer_parsing import Variant
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.lake.table import Row

ACTION_KEYS = ["episode_id", "segment_id"]
_FROM_GRIPS = ("origin", "hand", "event", "description")


@dataclass(frozen=True)
class Reviewed:
    """A batch's labels after corrections. Each table has an `is_reviewed` column."""

    actions: pl.DataFrame
    runs: pl.DataFrame
    outcomes: pl.DataFrame
    others: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """The rubrics' grades and the answers, by label."""


def with_corrections(labels: BatchLabels, corrections: Mapping[str, Corrections]) -> Reviewed:
    """Apply corrections, keyed by revision, to a batch's labels."""
    episodes = labels.episodes.filter(pl.col("revision").is_in(list(corrections)))

    def corrected(
        model_rows: pl.DataFrame, correct: Callable[[Corrections, list[Row], float], list[Row]]
    ) -> pl.DataFrame:
        model_rows = model_rows.with_columns(is_reviewed=False)
        rows = [
            row | {"episode_id": id_}
            for id_, revision, duration_s in episodes["episode_id", "revision", "duration_s"].rows()
            for row in correct(
                corrections[revision], model_rows.filter(episode_id=id_).to_dicts(), duration_s
            )
        ]
        untouched = model_rows.join(episodes, "episode_id", "anti", maintain_order="left")
        return pl.concat([untouched, pl.DataFrame(rows, model_rows.schema)]).with_columns(
            pl.col("is_reviewed").fill_null(False)
        )

    runs = labels.stored_rows("dense").sort("episode_id", "start_s")
    runs = runs.select(
        "episode_id", "^.*_s$", "quality", "rationale", "^progress_.*$", "error", "origin"
    )
    outcomes = labels.stored_rows("outcome").select("episode_id", "score", "reward", "origin")
    return Reviewed(
        corrected(model_actions(labels), lambda edits, model_rows, _: edits.actions(model_rows)),
        corrected(runs, Corrections.runs),
        corrected(outcomes, lambda edits, model_rows, _: edits.outcome(model_rows)),
        {
            label: corrected(labels.stored_rows(label), partial(correct, variants(labels, label)))
            for label, correct in _OTHERS.items()
        },
    )


def variants(labels: BatchLabels, *names: str) -> dict[str, Variant]:
    """Return the rubrics or questions that these labels have run with on a batch, by name."""
    return {s.variant["name"]: s.variant for s in labels.specs if s.variant and s.label in names}


def _grades(
    rubrics: dict[str, Variant], edits: Corrections, rows: list[Row], _: float
) -> list[Row]:
    """The total is unknown while any step is."""
    graded = {row["rubric"]: row for row in rows}
    for name in rubrics.keys() & graded.keys():
        own = edits.step_scores(rubrics[name])
        if any(points is not None for points in own):
            said = graded[name]["step_scores"] or own
            scores = [a if b is None else b for a, b in zip(said, own, strict=True)]
            known = [points for points in scores if points is not None]
            total = round(math.fsum(known), 9) if known == scores else None
            graded[name] |= {"step_scores": scores, "total": total, "is_reviewed": True}
    return list(graded.values())


def _answers(
    questions: dict[str, Variant], edits: Corrections, rows: list[Row], _: float
) -> list[Row]:
    own = {
        (name, id_): {"question": name, "segment_id": id_, "value": value, "is_reviewed": True}
        for name, question in questions.items()
        for id_, value in edits.answers(question).items()
    }
    return list(({(row["question"], row["segment_id"]): row for row in rows} | own).values())


_OTHERS = {"rubric": _grades, "answers": _answers, "action_answers": _answers}


def model_actions(labels: BatchLabels) -> pl.DataFrame:
    """Return the actions with their captions, without any correction."""
    is_uncertain = pl.any_horizontal("open_start", "open_end", "unresolved_seam")
    is_described = pl.col("description").is_not_null() & (
        pl.col("status").fill_null("held") == "held"
    )
    captions = labels.stored_rows("captions").select(
        *ACTION_KEYS, "caption", "status", caption_origin=pl.col("origin").fill_null("model")
    )
    return (
        labels.stored_rows("segments")
        .filter(status="ok")
        .select(*ACTION_KEYS, "start_s", "end_s", *_FROM_GRIPS, is_uncertain=is_uncertain)
        .join(captions, ACTION_KEYS, "left")
        .with_columns(
            # An action cut from grips keeps its plain description until a model captions it.
            caption=pl.when(is_described).then("description").otherwise("caption"),
            status=pl.when(is_described)
            .then(pl.lit("ok"))
            .otherwise("status")
            .fill_null("no_caption"),
            event=pl.when(is_described).then("event"),
            caption_origin=pl.when(is_described).then("origin").otherwise("caption_origin"),
        )
        .drop("description")
        .sort("episode_id", "start_s", "end_s", "segment_id")
    )
