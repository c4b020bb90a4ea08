"""A batch's labels, with people's corrections in place of the model's rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import polars as pl

from flora_assets.curation.corrections import Corrections
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.lake.table import Row

ACTION_KEYS = ["episode_id", "segment_id"]


@dataclass(frozen=True)
class Reviewed:
    """Each frame has `is_reviewed`."""

    actions: pl.DataFrame
    runs: pl.DataFrame
    outcomes: pl.DataFrame


def with_corrections(labels: BatchLabels, corrections: Mapping[str, Corrections]) -> Reviewed:
    """`corrections` are by revision."""
    episodes = labels.episodes.filter(pl.col("revision").is_in(list(corrections)))

    def corrected(
        said: pl.DataFrame, correct: Callable[[Corrections, list[Row], float], list[Row]]
    ) -> pl.DataFrame:
        said = said.with_columns(is_reviewed=False)
        rows = [
            row | {"episode_id": id_}
            for id_, revision, length in episodes["episode_id", "revision", "duration_s"].rows()
            for row in correct(
                corrections[revision], said.filter(episode_id=id_).to_dicts(), length
            )
        ]
        untouched = said.join(episodes, "episode_id", "anti", maintain_order="left")
        return pl.concat([untouched, pl.DataFrame(rows, said.schema)]).with_columns(
            pl.col("is_reviewed").fill_null(False)
        )

    runs = labels.stored_rows("dense").sort("episode_id", "start_s")
    runs = runs.select("episode_id", "^.*_s$", "quality", "rationale", "^progress_.*$", "error")
    outcomes = labels.stored_rows("outcome").select("episode_id", "score", "reward")
    return Reviewed(
        corrected(_actions(labels), lambda own, said, _: own.actions(said)),
        corrected(runs, Corrections.runs),
        corrected(outcomes, lambda own, said, _: own.outcome(said)),
    )


def _actions(labels: BatchLabels) -> pl.DataFrame:
    is_uncertain = pl.any_horizontal("open_start", "open_end", "unresolved_seam")
    captions = labels.stored_rows("captions").select(*ACTION_KEYS, "caption", "status")
    return (
        labels.stored_rows("segments")
        .filter(status="ok")
        .select(*ACTION_KEYS, "start_s", "end_s", is_uncertain=is_uncertain)
        .join(captions, ACTION_KEYS, "left")
        .with_columns(pl.col("status").fill_null("no_caption"))
        .sort("episode_id", "start_s", "end_s", "segment_id")
    )
