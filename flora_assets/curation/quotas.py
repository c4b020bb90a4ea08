"""How many hours each cell gets."""

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from flora_assets.config.recipe import Recipe
from flora_assets.errors import InfeasibleError

Hours = NDArray[np.float64]
_SLACK = 1 + 1e-9


def quotas(recipe: Recipe, cells: Sequence[str], supply: Hours) -> Hours:
    """`supply` and the result have a row a cell: its ordinary hours, and its recoveries'."""
    if recipe.hours:
        return _divide(recipe, cells, supply, recipe.hours)
    # Weights alone make the shares, so any total will do that keeps them under the cap.
    total = float(supply.sum())
    for _ in range(200):
        try:
            return _divide(recipe, cells, supply, total)
        except InfeasibleError as error:
            total, short = 0.9 * total, error
    raise short


def _divide(recipe: Recipe, cells: Sequence[str], supply: Hours, budget: float) -> Hours:
    most = supply * recipe.effective_max_repeats
    room = most.sum(axis=1)
    targets = {cell.strip().lower(): share for cell, share in recipe.targets.items()}
    is_free = np.array([cell not in targets for cell in cells])
    _require_targets(recipe, dict(zip(cells, room.tolist(), strict=True)), targets, budget)
    rest = budget * max(0, round(1 - sum(targets.values()), 6))
    if rest > room[is_free].sum() * _SLACK:
        thinnest = [cells[n] for n in np.argsort(room) if is_free[n]][:3]
        raise InfeasibleError(
            f"the cells without a target are short: they need {_needed(recipe, rest, budget)} and "
            f"can give {room[is_free].sum():.4g} h"
            + f", {', '.join(thinnest)} least"
            * any(is_free)
        )
    appetite = (supply.sum(axis=1) / supply.sum()) ** (1 / recipe.temperature)
    hours = np.array([budget * targets.get(cell, 0) for cell in cells])
    hours[is_free] = _fill(rest, appetite[is_free], np.zeros(is_free.sum()), room[is_free])
    if recipe.recovery is None:
        return np.asarray(hours[:, None] * supply / supply.sum(axis=1, keepdims=True))
    fewest, greatest = (hours - most[:, 0]).clip(0), np.minimum(hours, most[:, 1])
    wanted = budget * recipe.recovery
    for kind, needed, available in (
        ("recovery", wanted, greatest.sum()),
        ("other", budget - wanted, budget - fewest.sum()),
    ):
        if needed > available * _SLACK:
            raise InfeasibleError(
                f"{kind} clips are short: they need {_needed(recipe, needed, budget)} and can "
                f"give {available:.4g} h"
            )
    recoveries = _fill(wanted, hours, fewest, greatest)
    return np.column_stack([(hours - recoveries).clip(0), recoveries])


def _require_targets(
    recipe: Recipe, room: dict[str, float], targets: dict[str, float], budget: float
) -> None:
    shortfalls = []
    for cell, share in targets.items():
        if share * budget > room.get(cell, 0) * _SLACK:
            close = get_close_matches(cell, [name for name in room if name != cell], 1)
            hint = f" (did you mean {close[0]}?)" if close and cell not in room else ""
            shortfalls.append(
                f"the cell {cell} is short: it needs {_needed(recipe, share * budget, budget)} "
                f"and can give {room.get(cell, 0):.4g} h{hint}"
            )
    if shortfalls:
        raise InfeasibleError("; ".join(shortfalls))


def _needed(recipe: Recipe, hours: float, budget: float) -> str:
    return f"{hours:.4g} h" if recipe.hours else f"{hours / budget:.0%} of the hours"


def _fill(total: float, appetite: Hours, fewest: Hours, most: Hours) -> Hours:
    """In proportion to `appetite`, with what a bound refuses going to the others."""
    if total <= fewest.sum() or total * _SLACK >= most.sum():
        return fewest if total <= fewest.sum() else most

    def portions(log_level: float) -> Hours:
        return np.asarray(np.clip(np.exp(log_level) * appetite, fewest, most))

    return portions(brentq(lambda level: portions(level).sum() - total, -300, 300))
