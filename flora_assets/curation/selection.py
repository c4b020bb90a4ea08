"""Choosing and weighting clips from among those that passed a recipe's conditions."""

from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import polars as pl

from flora_assets.config.recipe import Recipe
from flora_assets.core.limits import MAX_CELLS
from flora_assets.curation.quotas import quotas
from flora_assets.curation.variety import Indices, by_variety
from flora_assets.errors import InfeasibleError

_VARIETY_COLUMNS = ("object", "task", "dataset")

_CLIPS = """
    SELECT random_key, cell, is_recovery, object, task, dataset, duration_s / 3600 AS hours
    FROM screened WHERE stopped_by = -1
"""
# An episode counts toward the cell in which it spends most time.
_EPISODES = """
    SELECT min(random_key) AS random_key, first(cell ORDER BY cell_s DESC, cell) AS cell,
           bool_or(is_recovery) AS is_recovery,
           first(object ORDER BY duration_s DESC, random_key) AS object,
           first(task) AS task, first(dataset) AS dataset, round(sum(duration_s), 6) / 3600 AS hours
    FROM (
        SELECT *, round(sum(duration_s) OVER (PARTITION BY recording, cell), 6) AS cell_s
        FROM screened WHERE stopped_by = -1
    )
    GROUP BY recording
"""
_CLIPS_OF_EPISODES = """
    SELECT screened.random_key, weight
    FROM screened
    JOIN (
        SELECT recording, weight FROM screened JOIN picked USING (random_key) WHERE stopped_by = -1
    ) USING (recording)
    WHERE stopped_by = -1
"""


def select(views: duckdb.DuckDBPyConnection, recipe: Recipe) -> None:
    """Create the table `chosen`: the random key and weight of each clip taken from `screened`."""
    units = _CLIPS if recipe.unit == "clips" else _EPISODES
    cells = [
        cell for (cell,) in views.sql(f"SELECT DISTINCT cell FROM ({units}) ORDER BY 1").fetchall()
    ]
    if len(cells) > MAX_CELLS:
        raise InfeasibleError(
            f"balance makes {len(cells):,} cells, over the limit of {MAX_CELLS:,}"
        )
    views.register("cells", pl.DataFrame({"cell": cells}).with_row_index("number"))
    pool = views.sql(
        f"SELECT * EXCLUDE (cell) FROM ({units}) JOIN cells USING (cell) "
        "ORDER BY number, random_key"
    ).pl()
    views.register("picked", choose(recipe, cells, pool))
    clips = "FROM picked" if recipe.unit == "clips" else _CLIPS_OF_EPISODES
    views.execute(f"CREATE OR REPLACE TEMP TABLE chosen AS {clips}")
    views.unregister("picked")


def choose(recipe: Recipe, cells: list[str], pool: pl.DataFrame) -> pl.DataFrame:
    """Return the random key and weight of each row chosen from `pool`.

    `pool` must be sorted by cell `number`, and randomly within each cell.
    """
    number, hours = pool["number"].to_numpy().astype(np.int64), pool["hours"].to_numpy()
    is_recovery = pool["is_recovery"].to_numpy()
    supply = (
        np.bincount(2 * number + is_recovery, hours, 2 * len(cells)).astype(float).reshape(-1, 2)
    )
    quota_hours = quotas(recipe, cells, supply)
    weights, runners_up, oversupplied = np.zeros(pool.height), [], []
    for cell, (start, end) in enumerate(_cell_bounds(number, len(cells))):
        for rows, quota in _split_by_recovery(recipe, is_recovery[start:end], quota_hours[cell]):
            members = start + rows
            available = hours[members].sum()
            if not recipe.hours or quota >= available * (1 - 1e-9):
                weights[members] = min(quota / available, recipe.effective_max_repeats)
            else:
                oversupplied.append((members, quota))
    with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
        orders = list(threads.map(lambda part: _in_order_of_choice(pool, *part), oversupplied))
    for order, (_, quota) in zip(orders, oversupplied, strict=True):
        fitting = np.searchsorted(hours[order].cumsum(), quota * (1 + 1e-9), "right")
        weights[order[:fitting]] = 1
        unmet = quota - hours[order[:fitting]].sum()
        runners_up += [(-unmet / hours[row], row) for row in order[fitting : fitting + 1]]
    # Whole clips leave each quota a little short. Fill the rest with those that came closest.
    slack = (recipe.hours or 0) * (1 + 1e-9) - weights @ hours
    for _, row in sorted(runners_up):
        if hours[row] <= slack:
            weights[row], slack = 1, slack - hours[row]
    if not weights.any():
        raise InfeasibleError(f"{recipe.hours:g} h is less than one of its {recipe.unit}")
    return pool.select("random_key", weight=pl.Series(weights).round_sig_figs(6)).filter(
        weights > 0
    )


def _in_order_of_choice(pool: pl.DataFrame, members: Indices, quota: float) -> Indices:
    return members[
        by_variety(pool.select(*_VARIETY_COLUMNS, "hours")[members], _VARIETY_COLUMNS, quota)
    ]


def _cell_bounds(numbers: Indices, count: int) -> list[list[int]]:
    edges = np.searchsorted(numbers, np.arange(count + 1))
    return list(np.column_stack([edges[:-1], edges[1:]]).tolist())


def _split_by_recovery(
    recipe: Recipe, is_recovery: np.ndarray, quota_hours: np.ndarray
) -> list[tuple[Indices, float]]:
    """Return a cell's rows and quota, with recoveries separate if the recipe sets their share."""
    if recipe.recovery is None:
        parts = [(np.arange(len(is_recovery)), quota_hours.sum())]
    else:
        parts = [(np.flatnonzero(is_recovery == kind), quota_hours[kind]) for kind in (0, 1)]
    return [(rows, float(quota)) for rows, quota in parts if len(rows) and quota > 0]
