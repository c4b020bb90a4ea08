"""The answers already paid for, and the log that adds to them."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue

import polars as pl
from pydantic import TypeAdapter

from flora_assets.config.schema import UNHASHED_MODEL_SETTINGS, Model
from flora_assets.inference.daily_cap import Lease
from flora_assets.inference.registry import PROVIDERS, takes_video
from flora_assets.inference.request import Answer, Request, Sample
from flora_assets.lake.leases import lease, lease_if_free
from flora_assets.lake.spool import Spool
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import MODEL_CALLS

SAMPLES = TypeAdapter(tuple[Sample, ...])
_SAVE_EVERY_S, _COMMIT_EVERY_S = 3, 1200
"""A killed run may lose up to 5 s of answers."""
_COMMIT_LEASE = "model_calls"
"""Writers take turns. If hundreds race, each reads every other's commit before its own goes in."""

PREFLIGHT = "preflight"
"""The kind, and the batch, of the calls that are about a server and not about an episode."""


class StoredAnswers:
    """One model's stored answers, by request key and then by attempt."""

    def __init__(self, model: Model, equivalents: Sequence[Model]) -> None:
        self._model, self._equivalents = model, equivalents
        self._answers: dict[str, dict[int, Answer]] = defaultdict(dict)

    def __getitem__(self, key: str) -> dict[int, Answer]:
        return self._answers[key]

    def has(self, request: Request) -> bool:
        """Return whether the request has been answered."""
        return bool(self._answers.get(self.key(request)))

    def key(self, request: Request) -> str:
        """Return the request's key, or the one that it was answered under with earlier settings."""
        if self._answers.get(key := request.key(self._model)):
            return key
        return next(filter(self._answers.get, map(request.key, self._equivalents)), key)


def has_answered(lake: Lake, model: Model) -> bool:
    """Return whether the lake holds any usable answer from a model of this name."""
    is_about_episode = pl.col("kind") != PREFLIGHT
    calls = lake.scan(MODEL_CALLS).filter(is_about_episode, model=model.name, status="ok")
    return not lake.collect(calls.select("kind").head(1)).is_empty()


def stored_answers(
    lake: Lake, revisions: Collection[str], model: Model, earlier_models: Iterable[Model] = ()
) -> StoredAnswers:
    """Return this model's stored answers about these recordings, from any batch or dataset."""
    is_wanted = pl.col("revision").is_in(list(revisions))
    calls = lake.collect(
        lake.scan(MODEL_CALLS)
        .filter(is_wanted, model=model.name)
        .drop_nulls("samples")
        .sort("called_at")
        .select("request_key", "attempt", "samples")
    )
    answers = StoredAnswers(model, [each for each in earlier_models if _can_reuse(model, each)])
    for key, attempt, samples in calls.iter_rows():
        answers[key].setdefault(attempt, Answer(SAMPLES.validate_json(samples)))
    return answers


def _can_reuse(model: Model, earlier: Model) -> bool:
    """Return whether a request that was answered with earlier settings need not be asked again.

    The limits on frames do not matter, because a request's key holds the frames themselves.
    """
    ignored = {"omit", "max_frames", "max_pixels"}
    if earlier.api in PROVIDERS and not (takes_video(model) or takes_video(earlier)):
        ignored |= {"api", "transport"}
    old, new = earlier.identity(), model.identity()
    is_alike = all(old.get(key) == new.get(key) for key in UNHASHED_MODEL_SETTINGS.keys() - ignored)
    return is_alike and set(earlier.omit) <= set(model.omit)


class CallLog:
    """Saves calls every few seconds, from a thread of its own. With a spool, it seldom commits."""

    def __init__(self, lake: Lake, lease: Lease | None = None, spool: Spool | None = None) -> None:
        self._lake, self._lease, self._spool = lake, lease, spool
        self._uncommitted: list[Row] = []
        self._commit_at = time.monotonic() + _COMMIT_EVERY_S
        self._unsaved: SimpleQueue[Row] = SimpleQueue()
        self._error: Exception | None = None

    def add(self, call: Row) -> None:
        """Queue a call to be saved. Raises if saving has failed, so that no more is paid for."""
        self._unsaved.put(
            call | {"lease_id": self._lease and self._lease.id, "ref": self._lake.ref}
        )
        if self._error:
            raise self._error

    @contextmanager
    def saving(self) -> Iterator["CallLog"]:
        """Save the queued calls periodically, and once more when the block ends."""
        closing = threading.Event()
        saver = threading.Thread(target=self._save_until, args=(closing,))
        saver.start()
        try:
            yield self
        finally:
            closing.set()
            saver.join()
            self._save()
            if self._uncommitted:
                with lease(self._lake, _COMMIT_LEASE):
                    self._commit()
            if self._lease:
                self._lease.close()

    def _save_until(self, closing: threading.Event) -> None:
        try:
            while not closing.wait(_SAVE_EVERY_S):
                self._save()
        except Exception as error:
            self._error = error

    def _save(self) -> None:
        self._uncommitted += (new := [self._unsaved.get() for _ in range(self._unsaved.qsize())])
        if not self._spool:
            self._commit()
            return
        if new:
            self._spool.save(self._uncommitted)
        if self._uncommitted and time.monotonic() >= self._commit_at:
            with lease_if_free(self._lake, _COMMIT_LEASE) as is_held:
                if is_held:
                    self._commit()

    def _commit(self) -> None:
        self._lake.append(MODEL_CALLS, self._uncommitted)
        self._uncommitted, self._commit_at = [], time.monotonic() + _COMMIT_EVERY_S
        if self._spool:
            self._spool.clear()
