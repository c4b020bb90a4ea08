"""Spending caps. A call is sent only if its longest answer could still be paid for."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import datetime

import polars as pl

from flora_assets.config.schema import Model, Spending
from flora_assets.errors import SpendingCapError, UsageError
from flora_assets.inference.answers import PREFLIGHT
from flora_assets.inference.daily_cap import Lease
from flora_assets.inference.prices import token_cost
from flora_assets.inference.profile import ServerProfile
from flora_assets.inference.request import Answer, Request
from flora_assets.lake.spool import all_calls
from flora_assets.lake.store import Lake

_UNMEASURED_IMAGE_TOKENS = 1600
"""The most that hosted models count for an image."""
_MAX_WAIT_FOR_OTHERS_S = 120
_UNKNOWN_RATIO, _FIRST_MARGIN = 5, 1.5
"""A step's first prompt is taken to cost five times its estimate, until the model's own count is
known. After that it gets a margin, since the count may have come from another label's prompts."""


class Budget:
    """What one run has spent, and what it may spend."""

    def __init__(self, caps: Spending | None = None) -> None:
        self.caps = caps or Spending()
        self.spent = 0.0
        self.calls = 0

    def require_prices(self, model: Model, profile: ServerProfile) -> None:
        """Raise if there is a cap, but the model's prices are not known."""
        if self.caps != Spending() and token_cost(model, profile, 1, 1) is None:
            raise UsageError(
                f"A spending cap needs {model.name}'s prices: set input_price and output_price "
                "under [models], or under its role, in flora.toml."
            )

    def tracker(self, lake: Lake, model: Model, profile: ServerProfile) -> "CostTracker":
        """Return the tracker for one step's calls to a model."""
        self.require_prices(model, profile)
        cap = self.caps.max_daily_cost
        return CostTracker(self, model, profile, Lease(lake, cap) if cap else None)


def spent_on(lake: Lake, batch_id: str, since: datetime) -> float:
    """Return the cost of a batch's calls since a time, with any preflight's."""
    is_own = pl.col("batch_id").is_in([batch_id, PREFLIGHT])
    calls = all_calls(lake).filter(is_own, pl.col("called_at") >= since)
    return float(lake.collect(calls.select(pl.sum("cost"))).item())


class CostTracker:
    """Counts the cost of one step's calls to one model, and keeps them under the cap."""

    def __init__(
        self, budget: Budget, model: Model, profile: ServerProfile, lease: Lease | None = None
    ) -> None:
        self._budget, self._model, self._profile = budget, model, profile
        self.lease, self._spent = lease, 0.0
        self._limit = budget.caps.max_cost or float("inf")
        self._reserved: list[float] = []
        self._stopped: SpendingCapError | None = None
        self._settled = asyncio.Condition()
        self._is_calibrated = False

    def charge(self, request: Request, answer: Answer) -> float | None:
        """Add an answer's cost to the run's, and return it."""
        prompt = answer.prompt_tokens or self._profile.prompt_tokens(request, self._model)
        length = sum(len(s.text) + len(s.reasoning or "") for s in answer.samples)
        completion = answer.completion_tokens or length / 4
        counts = prompt, completion, answer.cached_tokens, answer.cache_write_tokens
        # A name that was rerouted is billed as the model that answered, if that has a price.
        answered = self._model.model_copy(update={"name": answer.model or self._model.name})
        costs = (token_cost(each, self._profile, *counts) for each in (answered, self._model))
        cost = next((each for each in costs if each is not None), None)
        self._budget.spent += cost or 0
        self._spent += cost or 0
        return cost

    def require_room(self, request: Request) -> None:
        """Raise unless a preflight request fits under the cap. It waits for no other request."""
        prompt = self._profile.prompt_tokens(request, self._model)
        if request.frame_plans:
            prompt += _UNMEASURED_IMAGE_TOKENS
        if error := self._refusal(self._cost(prompt, request.max_tokens) or 0):
            raise error

    @asynccontextmanager
    async def reserve(self, request: Request) -> AsyncIterator[Callable[[Answer], float | None]]:
        """Set aside the most that a request may cost. Yield the function that charges it."""
        profile = self._profile
        estimate = profile.prompt_tokens(request, self._model)

        def worst() -> float:
            ratio = profile.token_ratio
            if not self._is_calibrated:
                ratio = ratio * _FIRST_MARGIN if ratio else _UNKNOWN_RATIO
            return self._cost(estimate * (ratio or 1), request.max_tokens * request.samples) or 0

        def charge(answer: Answer) -> float | None:
            ratio = math.ceil(20 * (answer.prompt_tokens or estimate) / estimate) / 20
            profile.token_ratio, self._is_calibrated = max(profile.token_ratio or 1, ratio), True
            return self.charge(request, answer)

        if self._budget.caps == Spending():
            yield charge
            return
        async with self._settled:
            # The first request is sent alone, to calibrate the token estimate.
            await self._settled.wait_for(lambda: not self._reserved or self._is_calibrated)
            while not self._stopped and not self._has_room(worst()):
                refusal = await asyncio.to_thread(self._refusal, worst())
                if refusal and self._reserved:  # Those in flight may cost less than their worst.
                    await self._settled.wait()
                else:
                    # Once one call is refused the run ends, so a cheaper one would be lost.
                    self._stopped = refusal
            if self._stopped:
                raise self._stopped
            self._reserved.append(reservation := worst())
        try:
            yield charge
        finally:
            async with self._settled:
                self._reserved.remove(reservation)
                self._settled.notify_all()

    def _has_room(self, cost: float) -> bool:
        cost += sum(self._reserved)
        is_leased = self.lease is None or self.lease.covers(self._spent + cost)
        return is_leased and self._budget.spent + cost <= self._limit

    def _refusal(self, cost: float) -> SpendingCapError | None:
        """Lease more of the daily cap if need be. Return an error if a cap forbids this cost."""
        if self._budget.spent + sum(self._reserved) + cost > self._limit:
            return self._stop(cost, is_daily=False)
        for _ in range(_MAX_WAIT_FOR_OTHERS_S):
            if self.lease is None or self._has_room(cost):
                return None
            committed, is_last = self._spent + sum(self._reserved), not self._reserved
            is_granted = self.lease.extend(self._spent, committed, cost, is_last=is_last)
            if is_granted is False or (is_granted is None and not is_last):
                break
            if is_granted:
                return None
            time.sleep(1)
        return self._stop(cost, is_daily=True)

    def _cost(self, prompt: float, completion: float) -> float | None:
        return token_cost(self._model, self._profile, prompt, completion)

    def _stop(self, cost: float, *, is_daily: bool) -> SpendingCapError:
        caps = self._budget.caps
        cap = f"{caps.max_daily_cost:g} a day" if is_daily else f"{caps.max_cost:g}"
        return SpendingCapError(
            f"Stopped at the spending cap of {cap}, with {self._budget.spent:.4g} spent in this "
            f"run. The next call might cost up to {cost:.2g}. Every answer is kept, and "
            "`flora label` goes on from here.",
            is_daily=is_daily,
        )
