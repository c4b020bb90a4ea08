"""Spending caps. A call is sent only if its longest answer could still be paid for."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import polars as pl

from flora_assets.config.schema import Model, Spending
from flora_assets.errors import SpendingCapError, UsageError
from flora_assets.inference.answers import PREFLIGHT
from flora_assets.inference.prices import token_cost
from flora_assets.inference.profile import ServerProfile
from flora_assets.inference.request import Answer, Request
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import MODEL_CALLS

_UNMEASURED_IMAGE_TOKENS = 1600
"""The most that hosted models count for an image."""


def spent_today(lake: Lake) -> float:
    """Return what all runs on the lake have spent since midnight, UTC."""
    return _today(lake, pl.col("cost").sum())


def _today(lake: Lake, total: pl.Expr) -> float:
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    today = lake.scan(MODEL_CALLS).filter(pl.col("called_at") >= midnight)
    return float(lake.collect(today.select(total)).item() or 0)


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
                "under [models] in flora.toml."
            )

    def tracker(self, lake: Lake, model: Model, profile: ServerProfile) -> "CostTracker":
        """Return the tracker for one step's calls to a model."""
        self.require_prices(model, profile)
        limits, usual = [(self.caps.max_cost or float("inf"), False)], 0.0
        if self.caps.max_daily_cost:
            limits.append((self.spent + self.caps.max_daily_cost - spent_today(lake), True))
            usual = _today(
                lake, pl.col("cost").filter(pl.col("kind") != PREFLIGHT, model=model.name).mean()
            )
        return CostTracker(self, model, profile, *min(limits), usual)


class CostTracker:
    """Counts the cost of one step's calls to one model, and keeps them under the cap."""

    def __init__(
        self,
        budget: Budget,
        model: Model,
        profile: ServerProfile,
        limit: float,
        is_daily: bool,
        usual_cost: float,
    ) -> None:
        """`usual_cost` is assumed for a call until the model's own token count is known."""
        self._budget, self._model, self._profile = budget, model, profile
        self._limit, self._is_daily, self._usual_cost = limit, is_daily, usual_cost
        self._reserved: list[float] = []
        self._is_spent = False
        self._settled = asyncio.Condition()
        self._underestimate: float | None = None
        """The largest ratio so far of the model's token count to the estimate."""

    def charge(self, request: Request, answer: Answer) -> float | None:
        """Add an answer's cost to the run's, and return it."""
        prompt = answer.prompt_tokens or self._profile.prompt_tokens(request, self._model)
        length = sum(len(s.text) + len(s.reasoning or "") for s in answer.samples)
        cost = self._cost(prompt, answer.completion_tokens or length / 4, answer.cached_tokens)
        self._budget.spent += cost or 0
        return cost

    def require_room(self, request: Request) -> None:
        """Raise unless a preflight request fits under the cap. It waits for no other request."""
        prompt = self._profile.prompt_tokens(request, self._model)
        if request.frame_plans:
            prompt += _UNMEASURED_IMAGE_TOKENS
        if self._budget.spent + (self._cost(prompt, request.max_tokens) or 0) > self._limit:
            raise self._stop()

    @asynccontextmanager
    async def reserve(self, request: Request) -> AsyncIterator[Callable[[Answer], float | None]]:
        """Set aside the most that a request may cost. Yield the function that charges it."""
        estimate = self._profile.prompt_tokens(request, self._model)

        def worst() -> float:
            prompt = estimate * max(1, self._underestimate or 1)
            cost = self._cost(prompt, request.max_tokens * request.samples) or 0
            return max(cost, self._usual_cost) if self._underestimate is None else cost

        def fits() -> bool:
            return self._budget.spent + sum(self._reserved) + worst() <= self._limit

        def charge(answer: Answer) -> float | None:
            ratio = (answer.prompt_tokens or estimate) / estimate
            self._underestimate = max(self._underestimate or 0, ratio)
            return self.charge(request, answer)

        if self._limit == float("inf"):
            yield charge
            return
        async with self._settled:
            # The first request is sent alone, to calibrate the token estimate.
            await self._settled.wait_for(
                lambda: not self._reserved or (self._underestimate is not None and fits())
            )
            # Once one call is refused the run ends, so a cheaper one would be lost in flight.
            self._is_spent |= not fits()
            if self._is_spent:
                raise self._stop()
            self._reserved.append(reservation := worst())
        try:
            yield charge
        finally:
            self._reserved.remove(reservation)
            async with self._settled:
                self._settled.notify_all()

    def _cost(self, prompt: float, completion: float, cached: float = 0) -> float | None:
        return token_cost(self._model, self._profile, prompt, completion, cached)

    def _stop(self) -> SpendingCapError:
        caps = self._budget.caps
        cap = f"{caps.max_daily_cost:g} a day" if self._is_daily else f"{caps.max_cost:g}"
        return SpendingCapError(
            f"Stopped at the spending cap of {cap}, with {self._budget.spent:.4g} spent in this "
            "run. Every answer is kept, and `flora label` goes on from here.",
            is_daily=self._is_daily,
        )
