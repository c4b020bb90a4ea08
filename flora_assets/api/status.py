"""The state of a lake's datasets: what is labeled, left, stale and failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import duckdb

from flora_assets.catalog.datasets import Dataset, load_datasets
from flora_assets.catalog.stopped import stopped_batches
from flora_assets.catalog.views import connect, named_queries
from flora_assets.config.schema import Settings
from flora_assets.core.notices import model_notices
from flora_assets.errors import FloraError
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.pipeline.backlog import backlog
from flora_assets.pipeline.example_plan import ExamplePlan
from flora_assets.pipeline.staleness import stale_steps, wanted_specs

# Copy these views into tables, or each of the summary's queries would read every batch's files.
_KEEP_DATASETS = """
    CREATE TEMP TABLE own_episodes AS SELECT * EXCLUDE (tracks, metadata) FROM episodes
    WHERE list_contains(getvariable('datasets'), dataset);
    CREATE OR REPLACE TEMP VIEW episodes AS FROM own_episodes;
    CREATE TEMP TABLE own_steps AS FROM current_steps;
    CREATE OR REPLACE TEMP VIEW current_steps AS FROM own_steps;
    CREATE TEMP TABLE own_rows AS SELECT * REPLACE (NULL::TEXT AS raw_answer) FROM label_rows;
    CREATE OR REPLACE TEMP VIEW label_rows AS FROM own_rows;
"""
_EPISODES = """
    SELECT dataset, count(*) AS episodes, coalesce(sum(duration_s), 0) / 3600 AS hours
    FROM episodes GROUP BY ALL ORDER BY ALL
"""
_LABELS = """
    SELECT dataset, step, model, sum(labels)::BIGINT AS labels,
           count(*) FILTER (status IN ('ok', 'no_actions')) AS episodes,
           count(*) FILTER (status = 'unsure') AS unsure
    FROM label_status GROUP BY ALL ORDER BY ALL
"""


@dataclass(frozen=True)
class LakeSummary:
    """Totals for some of a lake's datasets. Each list holds dictionaries."""

    datasets: list[Row]
    """Each dataset's episodes and hours."""
    labels: list[Row]
    """The number of labels and of labeled and unsure episodes, by dataset, step and model."""
    failures: list[Row]
    """Failed episodes by dataset, step and reason, each with an example."""
    failed_checks: list[Row]
    """Failed checks, with how many episodes each holds out of manifests."""
    usage: list[Row]
    """Each dataset's calls, tokens and cost, over all runs."""
    notices: list[str]
    """What must be said about the models that were used, such as a license."""


@dataclass(frozen=True)
class Status(LakeSummary):
    """Totals for the whole lake, with the work that is left."""

    backlog: list[Row]
    """Each batch that has steps left to run."""
    stale: list[Row]
    """Each step whose labels were made with other settings than today's, with the reason."""


def status(lake: Lake, settings: Settings) -> Status:
    """Summarize the lake, and compare it with the settings."""
    datasets = load_datasets(lake)
    steps = {name: dataset.with_pilot_steps().steps for name, dataset in datasets.items()}
    summary = summarize(lake, steps)
    stopped = stopped_batches(lake)
    pending = [
        {"dataset": name, "batch_id": batch, "steps": list(steps)}
        | {"paused": dataset.paused, "cancelled": batch in stopped}
        for name, dataset in datasets.items()
        for batch, steps in backlog(lake, dataset).items()
    ]
    stale = [
        {"dataset": name, "step": step, "reason": reason}
        for name, dataset in datasets.items()
        for step, reason in _stale_steps(lake, dataset, settings).items()
    ]
    return Status(**vars(summary), backlog=pending, stale=stale)


def _stale_steps(lake: Lake, dataset: Dataset, settings: Settings) -> dict[str, str]:
    specs = wanted_specs(lake, dataset, settings)
    if any(dataset.specs[step].examples for step in dataset.steps) or settings.examples.enabled:
        specs = ExamplePlan.of(lake, dataset, settings, specs, dataset.source).specs
    return stale_steps(dataset, specs)


def summarize(lake: Lake, steps: Mapping[str, Sequence[str]]) -> LakeSummary:
    """Summarize these steps, given by dataset."""
    named = named_queries()
    queries = {"datasets": _EPISODES, "labels": _LABELS, "failures": named["failure_reasons"]}
    queries |= {"failed_checks": named["failed_checks"], "usage": named["cost"]}

    def is_wanted(row: Row) -> bool:
        is_of_dataset = row["dataset"] in (*steps, "(preflight)")
        wanted_steps = "episodes", *steps.get(row["dataset"], ())
        return is_of_dataset and row.get("step", "episodes") in wanted_steps

    try:
        views = connect(lake).execute("SET VARIABLE datasets = ?::TEXT[]", [list(steps)])
        views.execute(_KEEP_DATASETS)
        results = {name: views.sql(query).pl().to_dicts() for name, query in queries.items()}
    except duckdb.Error as error:
        reason = str(error).partition("\n")[0]
        raise FloraError(f"Cannot read the lake at {lake.uri}: {reason}") from error
    wanted = {name: list(filter(is_wanted, rows)) for name, rows in results.items()}
    return LakeSummary(**wanted, notices=model_notices(row["model"] for row in wanted["labels"]))


def preview_single_episode(
    lake: Lake, summary: LakeSummary, pilot: Sequence[str]
) -> dict[str, list[Row]]:
    """If the summary or the pilot covers one episode, return the values of its labels, by label."""
    if (len(pilot) or sum(row["episodes"] for row in summary.datasets)) != 1:
        return {}
    labeled = {label_of(r["step"]) for r in summary.labels if r["labels"]}
    views, preview = connect(lake), {}
    for name in (name for name in LABELS if name in labeled):
        label = LABELS[name]
        shown = label.shown_columns or [c for c in label.table.own_columns if c != "segment_id"]
        columns, source = [f'own."{column}"' for column in shown], f'"{label.table.name}" AS own'
        if label.per == "action":
            columns = ["segments.start_s", "segments.end_s", *columns]
            source += " JOIN segments USING (episode_id, segment_id)"
        query = f"""
            SELECT {", ".join(columns)} FROM {source}
            WHERE own.status = 'ok' AND $name IN (episode_id, split_part(episode_id, '/', 1))
            ORDER BY ALL
        """
        named = pilot[0] if pilot else summary.datasets[0]["dataset"]
        if rows := views.sql(query, params={"name": named}).pl().to_dicts():
            preview[name] = rows
    return preview
