"""One daily budget for all processes and machines, shared through leases in the lake.

A step may spend only what it has leased. An open lease counts in full, and a closed or expired one
by the calls that were stored under it.
"""

import threading
from datetime import UTC, date, datetime, timedelta
from uuid import uuid4

import polars as pl

from flora_assets.lake.spool import all_calls
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import SPENDING_LEASES

_LEASE_TIME = timedelta(minutes=30)
"""How long the lease of a killed process blocks its money. A live one renews it halfway."""
_SHARE_AT_ONCE = 0.02


def calls_today(lake: Lake) -> pl.LazyFrame:
    """Return the calls since midnight, UTC."""
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return all_calls(lake).filter(pl.col("called_at") >= midnight)


def is_cap_reached(lake: Lake, cap: float) -> bool:
    """Return whether what is left today would not pay for a call that has been refused."""
    spent = lake.collect(calls_today(lake).select(pl.sum("cost"))).item()
    refused = lake.scan(SPENDING_LEASES).filter(day=_today()).select(pl.min("refused"))
    return bool(spent >= cap or spent + (lake.collect(refused).item() or 0) > cap)


class Lease:
    """One step's share of today's budget. Any thread may use it."""

    def __init__(self, lake: Lake, cap: float) -> None:
        self._lake, self._cap, self._lock = lake, cap, threading.Lock()
        self._start(0)

    def _start(self, spent: float) -> None:
        self.id, self._day, self._spent_before = uuid4().hex, _today(), spent
        self._amount, self._sequence, self._renew_at = 0.0, 0, datetime.now(UTC)

    def covers(self, total: float) -> bool:
        """Return whether the step may spend this much in all, without asking the lake."""
        is_valid = self._day == _today() and datetime.now(UTC) < self._renew_at
        return is_valid and total - self._spent_before <= self._amount

    def extend(self, spent: float, committed: float, more: float, *, is_last: bool) -> bool | None:
        """Lease `more` on top of what is spent or reserved, and return whether it could.

        None means not now: other steps hold money that they may yet give back. `is_last` means that
        nothing is in flight, so that a refusal is final.
        """
        with self._lock:
            if self._day != _today():
                self._start(spent)
            held, outcome = committed - self._spent_before, None

            def lease(table: pl.LazyFrame) -> list[Row]:
                nonlocal outcome
                stored, unspent = self._of_others(table)
                room = self._cap - stored - unspent - held
                if more <= room:
                    outcome = True
                    return [self._row(held + max(more, min(room / 4, self._cap * _SHARE_AT_ONCE)))]
                outcome = None if more <= room + unspent else False
                # Others may be waiting too, so give back whatever is not needed.
                refused = more if is_last and outcome is False else None
                return [self._row(held, refused)] if refused or held < self._amount else []

            for row in self._lake.append_if_unchanged(SPENDING_LEASES, lease):
                self._amount, self._sequence = row["amount"], row["sequence"]
                self._renew_at = row["written_at"] + _LEASE_TIME / 2
            return outcome

    def close(self) -> None:
        """Give back what is left. The step's calls must be stored by now."""
        if self._sequence:
            self._lake.append(SPENDING_LEASES, [self._row(0)])

    def _of_others(self, leases: pl.LazyFrame) -> tuple[float, float]:
        """Return what others have spent today, and what they have leased beyond that."""
        is_other = pl.col("lease_id").ne_missing(self.id)
        is_open = pl.col("written_at") > datetime.now(UTC) - _LEASE_TIME
        amounts = (
            latest(leases.filter(is_other, day=self._day), "lease_id").filter(is_open).collect()
        )
        by_lease = calls_today(self._lake).filter(is_other).group_by("lease_id").agg(pl.sum("cost"))
        costs = dict(self._lake.collect(by_lease).rows())
        leased = amounts["lease_id", "amount"].rows()
        return sum(costs.values()), sum(
            max(0, amount - costs.get(id_, 0)) for id_, amount in leased
        )

    def _row(self, amount: float, refused: float | None = None) -> Row:
        own = {"lease_id": self.id, "day": self._day, "sequence": self._sequence + 1}
        return own | {"amount": amount, "refused": refused, "written_at": datetime.now(UTC)}


def _today() -> date:
    return datetime.now(UTC).date()
