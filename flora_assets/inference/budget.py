"""Spending caps. A call is sent only if its longest answer could still be paid for."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import polars as pl

from flora_assets.config.schema import Model, Spending
from flora_assets.errors import SpendingCapError, UsageError
from flora_assets.inference.request import Answer, Request
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import MODEL_CALLS


def spent_today(lake: Lake) -> float:
    return _today(lake, pl.col("cost").sum())


def _today(lake: Lake, total: pl.Expr) -> float:
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    today = lake.scan(MODEL_CALLS).filter(pl.col("called_at") >= midnight)
    return float(lake.collect(today.select(total)).item() or 0)


class Budget:
    """One run's account, across its ops."""

    def __init__(self, caps: Spending | None = None) -> None:
        self.caps = caps or Spending()
        self.spent = 0.0
        self.calls = 0

    def require_prices(self, model: Model) -> None:
        if self.caps != Spending() and model.cost(1, 1) is None:
            raise UsageError(
                f"A spending cap needs {model.name}'s prices: set input_price and output_price "
                "under [models] in flora.toml."
            )

    def tracker(self, lake: Lake, model: Model) -> "CostTracker":
        self.require_prices(model)
        limits, usual = [(self.caps.max_cost or float("inf"), False)], 0.0
        if self.caps.max_daily_cost:
            limits.append((self.spent + self.caps.max_daily_cost - spent_today(lake), True))
            usual = _today(lake, pl.col("cost").filter(model=model.name).mean())
        return CostTracker(self, model, *min(limits), usual)


class CostTracker:
    """One op's calls to one model."""

    def __init__(
        self, budget: Budget, model: Model, limit: float, is_daily: bool, usual_cost: float
    ) -> None:
        """`usual_cost` stands in for a call's until the model's own count is known."""
        self._usual_cost = usual_cost
        self._budget, self._model, self._limit, self._is_daily = budget, model, limit, is_daily
        self._reserved: list[float] = []
        self._is_spent = False
        self._settled = asyncio.Condition()
        self._underestimate: float | None = None
        """The most that the model has counted, over the estimate."""

    @asynccontextmanager
    async def reserve(self, request: Request) -> AsyncIterator[Callable[[Answer], float | None]]:
        """Yields what to call with the answer, which gives its cost."""
        estimate = request.prompt_tokens(self._model)

        def worst() -> float:
            prompt = estimate * max(1, self._underestimate or 1)
            cost = self._model.cost(prompt, request.max_tokens * request.samples) or 0
            return max(cost, self._usual_cost) if self._underestimate is None else cost

        def fits() -> bool:
            return self._budget.spent + sum(self._reserved) + worst() <= self._limit

        def charge(answer: Answer) -> float | None:
            prompt = answer.prompt_tokens or estimate
            self._underestimate = max(self._underestimate or 0, prompt / estimate)
            length = sum(len(s.text) + len(s.reasoning or "") for s in answer.samples)
            cost = self._model.cost(prompt, answer.completion_tokens or length / 4)
            self._budget.spent += cost or 0
            return cost

        if self._limit == float("inf"):
            yield charge
            return
        async with self._settled:
            # The first call goes alone, to learn how this model counts.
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

    def _stop(self) -> SpendingCapError:
        caps = self._budget.caps
        cap = f"{caps.max_daily_cost:g} a day" if self._is_daily else f"{caps.max_cost:g}"
        return SpendingCapError(
            f"Stopped at the spending cap of {cap}, with {self._budget.spent:.4g} spent in this "
            "run. Every answer is kept, and `flora label` goes on from here.",
            is_daily=self._is_daily,
        )
