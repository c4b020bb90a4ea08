"""Comparing groups of episodes, such as two policies' rollouts, by how often they succeed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, dataclass
from typing import Literal

import duckdb
import numpy as np
import polars as pl

from flora_assets.core.notices import model_notices
from flora_assets.core.text import count
from flora_assets.curation.grouping import group_sql, is_hidden_key
from flora_assets.errors import UsageError
from flora_assets.evaluation import rates
from flora_assets.evaluation.rates import Rate
from flora_assets.lake.table import Row

Basis = Literal["model", "corrected", "people"]

MIN_JUDGED, _MAX_GROUPS, _EXAMPLES = 5, 1000, 3
_MAX_JUDGED_GAP, _MAX_UNSCORED_GAP = 0.2, 0.1
_SMALLEST_GAIN = 0.05
"""Rollouts are counted for a difference of at least this."""
_EPISODES = """
    SELECT episode_id, dataset, {group} AS name, coalesce(lower(task), '') AS task, model_score,
           coalesce(reviewed_score, imported_score) AS judged_score, model,
           imported_score IS NOT NULL AS is_imported, md5_number_lower(revision) AS draw,
           status NOT IN ('ok', 'pending') OR outcome_status NOT IN ('ok', 'no_task') AS has_failed,
           takeovers, coalesce(never_moved AND judged_score IS NULL, false) AS is_still
    FROM outcomes LEFT JOIN (
        SELECT episode_id, len(takeovers) AS takeovers,
               measured_from = 'signals' AND active_start_s IS NULL AS never_moved
        FROM motion
    ) USING (episode_id)
    WHERE len($datasets::VARCHAR[]) = 0 OR list_contains($datasets, dataset)
    -- A copy of a recording is no further rollout.
    QUALIFY episode_id = min(episode_id) OVER (
        PARTITION BY name, coalesce(revision, episode_id), task
    )
    ORDER BY episode_id
"""


@dataclass(frozen=True)
class Comparison:
    """Success rates by group, and for two groups their difference."""

    by: str
    basis: Basis
    """Whose verdicts the rates are: a `model`'s, a model's `corrected` by people, or `people`'s."""
    groups: list[Row]
    """Each has name, episodes (those with a verdict), rate, low, high, judged, failed, missing,
    failure_modes and examples. `lowest` and `highest` are its rate if all episodes without an
    outcome failed, or succeeded. It also has never_moved, takeovers and taken_over (episodes)."""
    difference: Row | None
    """The second less the first: estimate, low, high, shared_tasks and more_rollouts."""
    conclusion: str
    notes: list[str]


def compare(
    views: duckdb.DuckDBPyConnection,
    by: str,
    names: Sequence[str] = (),
    datasets: Sequence[str] = (),
    success_score: int = 4,
) -> Comparison:
    """Compare the named groups, or all of them."""
    query = _EPISODES.format(group=group_sql(views, "outcomes", by, "--by"))
    episodes = views.sql(query, params={"datasets": list(datasets)}).pl()
    episodes = episodes.with_columns(
        by_model=pl.when(~pl.col("is_still"))
        .then(pl.col("model_score") >= success_score)
        .cast(pl.Float64),
        by_people=(pl.col("judged_score") >= success_score).cast(pl.Float64),
    )
    groups = {name: _with_sample(own) for name, own in _groups(episodes, by, names).items()}
    basis = _basis(list(groups.values()))
    modes = views.sql("SELECT DISTINCT episode_id, mode FROM failure_modes").pl()
    gain, conclusion = None, "Name two groups for their difference."
    if len(groups) == 2:
        gain, conclusion = _difference(groups, basis, is_by_task=by.lower() == "task")
    notes = list(_notes(episodes, pl.concat(groups.values()), basis, by))
    if is_hidden_key(views, "outcomes", by):
        notes.append(f"{by} is Flora's own column. For your metadata, pass --by metadata.{by}.")
    rows = [_describe(name, own, basis, modes) for name, own in groups.items()]
    return Comparison(by, basis, rows, gain, conclusion, notes)


def _groups(episodes: pl.DataFrame, by: str, names: Sequence[str]) -> dict[str, pl.DataFrame]:
    known = sorted(set(episodes["name"].drop_nulls()))
    if not known:
        raise UsageError(f"No episode has a {by}. `flora import metadata` can add it.")
    if not names and len(known) > _MAX_GROUPS:
        raise UsageError(f"{by} has {len(known):,} values, over the limit of {_MAX_GROUPS:,}.")
    by_lowercase = {name.lower(): name for name in known}
    chosen = [name if name in known else by_lowercase.get(name.lower(), name) for name in names]
    if unknown := [name for name in chosen if name not in known]:
        raise UsageError(f"No episode has the {by} {unknown[0]}, only {', '.join(known[:30])}.")
    if len(set(chosen)) < len(chosen):
        raise UsageError("Name each group once.")
    parts = episodes.partition_by("name", as_dict=True)
    return {name: parts[name,] for name in chosen or known}


def _with_sample(group: pl.DataFrame) -> pl.DataFrame:
    """Add `sampled`: the verdicts that were imported, or given in the order of the random draw.

    Reviewers also pick doubtful episodes, and those verdicts would bias a correction.
    """
    is_passed_over = (
        pl.col("by_people").is_null() & pl.col("draw").is_not_null() & ~pl.col("is_still")
    )
    first_gap = pl.col("draw").filter(is_passed_over).min()
    is_drawn = pl.col("is_imported") | (pl.col("draw") < first_gap).fill_null(True)
    return group.with_columns(sampled=pl.when(is_drawn).then("by_people"))


def _basis(groups: list[pl.DataFrame]) -> Basis:
    """All groups are measured alike, so the least judged one decides."""
    judged = [group.drop_nulls("sampled") for group in groups]
    unjudged = [len(g.filter(pl.col("by_people").is_null()).drop_nulls("by_model")) for g in groups]
    if any(group["by_people"].count() for group in groups) and not any(unjudged):
        return "people"
    if all(len(each.drop_nulls("by_model")) >= MIN_JUDGED for each in judged):
        return "corrected"
    return "people" if all(len(each) >= MIN_JUDGED for each in judged) else "model"


def _with_verdicts(group: pl.DataFrame, basis: Basis) -> pl.DataFrame:
    is_partly_judged = (pl.col("by_people").is_null() & pl.col("by_model").is_not_null()).any()
    verdict = {
        "model": pl.coalesce("by_people", "by_model"),
        "corrected": pl.coalesce("sampled", "by_model"),
        "people": pl.when(is_partly_judged).then("sampled").otherwise("by_people"),
    }[basis]
    has_outcome = pl.coalesce("by_people", "by_model").is_not_null()
    group = group.with_columns(judged_share=verdict.count() / has_outcome.sum())
    # An arm that never moved has failed for certain, whoever judged the others.
    certain = {"verdict": verdict, "sampled": pl.col("sampled")}
    known = {n: pl.when("is_still").then(0.0).otherwise(each) for n, each in certain.items()}
    return group.with_columns(**known).drop_nulls("verdict")


def _unscored(group: pl.DataFrame) -> pl.DataFrame:
    return group.filter(pl.col("by_model").is_null(), pl.col("by_people").is_null(), is_still=False)


def _rate(scored: pl.DataFrame, basis: Basis, weights: np.ndarray) -> Rate:
    scored, weights = scored.filter(weights > 0), weights[weights > 0]
    is_still = scored["is_still"].to_numpy()
    if basis == "people" and is_still.any() and not is_still.all():
        # The rest may be only a sample, but these are all that there are.
        weights = np.where(is_still, weights * scored["judged_share"][0], weights)
    if basis == "corrected":
        model, people = scored["by_model", "sampled"].to_numpy().T
        return rates.corrected_rate(model, people, weights)
    return rates.plain_rate(scored["verdict"].to_numpy(), weights)


def _describe(name: str, group: pl.DataFrame, basis: Basis, modes: pl.DataFrame) -> Row:
    scored = _with_verdicts(group, basis)
    rate = _rate(scored, basis, np.ones(len(scored))) if len(scored) else None
    unscored = _unscored(group)
    failed, ids = int(unscored["has_failed"].sum()), pl.col("episode_id")
    known = 1 - len(unscored) / len(group)
    counted = modes.join(group, "episode_id", "semi").group_by("mode")
    counts = counted.agg(episodes=pl.len(), examples=ids.sort().head(_EXAMPLES))
    return {
        "name": name,
        "episodes": len(scored),
        "rate": rate and rate.estimate,
        "low": rate and rate.low,
        "high": rate and rate.high,
        "lowest": known * (rate.estimate if rate else 0),
        "highest": known * (rate.estimate if rate else 0) + 1 - known,
        "never_moved": int(group["is_still"].sum()),
        "takeovers": group["takeovers"].sum() if group["takeovers"].count() else None,
        "taken_over": int((group["takeovers"] > 0).sum()),
        "model_rate": group["by_model"].mean(),
        "judged": group["by_people"].count(),
        "failed": failed,
        "missing": len(unscored) - failed,
        "failure_modes": counts.sort("episodes", "mode", descending=[True, False]).to_dicts(),
        "examples": scored.filter(verdict=0)["episode_id"].head(_EXAMPLES).to_list(),
    }


def _difference(
    groups: dict[str, pl.DataFrame], basis: Basis, *, is_by_task: bool
) -> tuple[Row | None, str]:
    (name_a, a), (name_b, b) = ((n, _with_verdicts(group, basis)) for n, group in groups.items())
    for name, scored in ((name_a, a), (name_b, b)):
        # A still arm counts as a failure, but gives no rate if all the others lack an outcome.
        if scored.is_empty() or (scored["is_still"].all() and len(scored) < len(groups[name])):
            return None, f"Nothing can be concluded: {name} has no outcome."
    weights = rates.equal_task_mix(a["task"].to_list(), b["task"].to_list())
    if not (shared := len(set(a["task"]) & set(b["task"]))):
        weights = np.ones(len(a)), np.ones(len(b))
    gain = rates.difference(_rate(a, basis, weights[0]), _rate(b, basis, weights[1]))
    used = [int((each > 0).sum()) for each in weights]
    is_settled = gain.low > 0 or gain.high < 0
    growth = rates.growth_to_settle(gain, _SMALLEST_GAIN)
    more = 0 if is_settled else max(1, math.ceil(np.mean(used) * (growth - 1)))
    size = "{:+.0f} points, 95% interval {:+.0f} to {:+.0f}".format(*100 * np.array(astuple(gain)))
    if is_settled:
        sentence = (
            f"{name_b} succeeds {'more' if gain.low > 0 else 'less'} often than {name_a} ({size})."
        )
    else:
        points = round(100 * max(abs(gain.estimate), _SMALLEST_GAIN))
        sentence = (
            f"These rollouts do not show that {name_b} differs from {name_a} ({size}). About "
            f"{float(f'{more:.2g}'):,.0f} more of each would settle a difference of {points} points"
            + (", with the same share judged by people." if basis == "corrected" else ".")
        )
    shares = [each["by_people"].count() / len(each) for each in (a, b)]
    if basis == "model" and abs(shares[0] - shares[1]) > _MAX_JUDGED_GAP:
        sentence = (
            f"People judged {shares[0]:.0%} of {name_a} and {shares[1]:.0%} of {name_b}, and the "
            f"model the rest, so any difference may be one of judges. {sentence}"
        )
    unscored_a, unscored_b = (len(_unscored(each)) / len(each) for each in groups.values())
    if abs(unscored_a - unscored_b) > _MAX_UNSCORED_GAP:
        sentence = (
            f"The outcome is missing for {unscored_a:.0%} of {name_a}'s rollouts and "
            f"{unscored_b:.0%} of {name_b}'s, so any difference may come from leaving those out. "
            f"{sentence}"
        )
    if not shared and not is_by_task:
        sentence = f"They share no task, so any difference may be one of tasks. {sentence}"
    elif left_out := len(a) + len(b) - sum(used):
        sentence += f" This leaves out {count(left_out, 'episode')} of tasks that only one did."
    return asdict(gain) | {"shared_tasks": shared, "more_rollouts": more}, sentence


def _notes(episodes: pl.DataFrame, compared: pl.DataFrame, basis: Basis, by: str) -> Iterator[str]:
    judged = count(compared["by_people"].count(), "outcome")
    if not compared["by_model"].count() and not compared["by_people"].count():
        yield "No outcome is labeled yet. Run `flora label --only outcome`, or import them."
    elif basis == "model":
        people = (
            f" but for the {judged} that people judged" if compared["by_people"].count() else ""
        )
        yield (
            f"These rates are the model's opinion{people}, and the intervals leave out its errors. "
            f"To correct for them, judge a random sample of at least {MIN_JUDGED} in each group, "
            "in the review page's queue Random outcomes or with `flora import labels`."
        )
    elif basis == "corrected":
        sample = count(compared["sampled"].count(), "outcome")
        yield f"Corrected by the {sample} that people judged, which must be a random sample."
    else:
        yield f"These rates are from the {judged} that people judged."
        if len(compared.filter(pl.col("by_people").is_null()).drop_nulls("by_model")):
            yield "To use the model's too, let it score those: `flora label --label-imported`."
    picked = compared["by_people"].count() - compared["sampled"].count()
    if picked and basis != "people":
        yield (
            f"The sample leaves out {count(picked, 'reviewed outcome')}: it counts those of the "
            "queue Random outcomes, up to the first that has no verdict."
        )
    if still := int(compared["is_still"].sum()):
        yield f"Counted as failures: {count(still, 'episode')} in which the arm never moved."
    if compared["takeovers"].sum():
        yield "An episode in which a person took over counts by its outcome, though they helped."
    spellings = set(episodes["name"].drop_nulls()) - (own := set(compared["name"]))
    if alike := sorted(name for name in spellings if name.lower() in set(map(str.lower, own))):
        yield f"Left out the {by} {', '.join(alike)}, which differs only in case."
    if without := episodes["name"].null_count():
        yield f"Left out {count(without, 'episode')} with no {by}."
    models = sorted(set(compared["model"].drop_nulls()))
    if models[1:] and basis == "model":
        yield f"Different models scored these episodes: {', '.join(models)}."
    yield from model_notices(models)
