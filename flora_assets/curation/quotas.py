"""Dividing a recipe's hours among its cells: the groups of clips that it balances."""

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from flora_assets.config.recipe import Recipe
from flora_assets.errors import InfeasibleError

Hours = NDArray[np.float64]
_TOLERANCE = 1 + 1e-9


def quotas(recipe: Recipe, cells: Sequence[str], supply: Hours) -> Hours:
    """Return the hours to take from each cell.

    `supply` and the result have one row per cell and two columns: ordinary and recovery hours.
    """
    if recipe.hours:
        return _divide(recipe, cells, supply, recipe.hours)
    # With no budget, weights set the shares. Lower the total until no weight is over the cap.
    total = float(supply.sum())
    # No lower total helps a target for a cell that has no clips.
    targets = {cell.strip().lower(): share for cell, share in recipe.targets.items()}
    _require_targets(recipe, dict.fromkeys(cells, total), targets, total)
    for _ in range(200):
        try:
            return _divide(recipe, cells, supply, total)
        except InfeasibleError as error:
            total, last_error = 0.9 * total, error
    raise last_error


def _divide(recipe: Recipe, cells: Sequence[str], supply: Hours, budget: float) -> Hours:
    max_hours = supply * recipe.effective_max_repeats
    capacity = max_hours.sum(axis=1)
    targets = {cell.strip().lower(): share for cell, share in recipe.targets.items()}
    is_untargeted = np.array([cell not in targets for cell in cells])
    _require_targets(recipe, dict(zip(cells, capacity.tolist(), strict=True)), targets, budget)
    untargeted_hours = budget * max(0, round(1 - sum(targets.values()), 6))
    if untargeted_hours > capacity[is_untargeted].sum() * _TOLERANCE:
        smallest = [cells[n] for n in np.argsort(capacity) if is_untargeted[n]][:3]
        need = _format_need(recipe, untargeted_hours, budget)
        hint = f", {', '.join(smallest)} least" if any(is_untargeted) else ""
        raise InfeasibleError(
            f"the cells without a target are short: they need {need} and "
            f"can give {capacity[is_untargeted].sum():.4g} h{hint}"
        )
    weights = (supply.sum(axis=1) / supply.sum()) ** (1 / recipe.temperature)
    hours = np.array([budget * targets.get(cell, 0) for cell in cells])
    floors = np.zeros(is_untargeted.sum())
    hours[is_untargeted] = _split_within_bounds(
        untargeted_hours, weights[is_untargeted], floors, capacity[is_untargeted]
    )
    if recipe.recovery is None:
        return np.asarray(hours[:, None] * supply / supply.sum(axis=1, keepdims=True))
    min_recovery = (hours - max_hours[:, 0]).clip(0)
    max_recovery = np.minimum(hours, max_hours[:, 1])
    recovery_hours = budget * recipe.recovery
    for kind, needed, available in (
        ("recovery", recovery_hours, max_recovery.sum()),
        ("other", budget - recovery_hours, budget - min_recovery.sum()),
    ):
        if needed > available * _TOLERANCE:
            raise InfeasibleError(
                f"{kind} clips are short: they need {_format_need(recipe, needed, budget)} and can "
                f"give {available:.4g} h"
            )
    recoveries = _split_within_bounds(recovery_hours, hours, min_recovery, max_recovery)
    return np.column_stack([(hours - recoveries).clip(0), recoveries])


def _require_targets(
    recipe: Recipe, capacity: dict[str, float], targets: dict[str, float], budget: float
) -> None:
    shortfalls = list[str]()
    for cell, share in targets.items():
        if share * budget > capacity.get(cell, 0) * _TOLERANCE and len(shortfalls) < 5:
            close = get_close_matches(cell, [name for name in capacity if name != cell], 1)
            hint = f" (did you mean {close[0]}?)" if close and cell not in capacity else ""
            need = _format_need(recipe, share * budget, budget)
            shortfalls.append(
                f"the cell {cell} is short: it needs {need} "
                f"and can give {capacity.get(cell, 0):.4g} h{hint}"
            )
    if shortfalls:
        raise InfeasibleError("; ".join(shortfalls))


def _format_need(recipe: Recipe, hours: float, budget: float) -> str:
    return f"{hours:.4g} h" if recipe.hours else f"{hours / budget:.0%} of the hours"


def _split_within_bounds(total: float, weights: Hours, lower: Hours, upper: Hours) -> Hours:
    """Split `total` in proportion to `weights`, within each share's bounds.

    Whatever a bound cuts off is redistributed among the other shares.
    """
    if total <= lower.sum() or total * _TOLERANCE >= upper.sum():
        return lower if total <= lower.sum() else upper

    def portions(log_level: float) -> Hours:
        return np.asarray(np.clip(np.exp(log_level) * weights, lower, upper))

    return portions(brentq(lambda level: portions(level).sum() - total, -300, 300))
