"""Answering questions from the stored answers, or else by decoding frames and calling a model."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

from flora_assets.config.schema import Model
from flora_assets.errors import EpisodeError, NoCreditError, ServerError, ServerLimitError
from flora_assets.inference.answers import SAMPLES, StoredAnswers
from flora_assets.inference.backends import connect
from flora_assets.inference.budget import CostTracker
from flora_assets.inference.concurrency import ConcurrencyLimiter
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.reasoning import answer_limit, learn_reasoning
from flora_assets.inference.registry import PROVIDERS
from flora_assets.inference.request import ANSWER_ROOM, Answer, Backend, RefusedError, Request
from flora_assets.inference.server import Caller
from flora_assets.lake.table import Row
from flora_assets.sources.frames import DECODERS, decode
from flora_assets.video.clock import SECOND
from flora_assets.video.frame_plan import Jpegs
from flora_assets.video.recording import Recording

# If a model has never answered, this many refusals mean that the set-up is at fault.
_REFUSALS_TO_STOP, _EPISODES_TO_STOP = 8, 3
# Shared by all steps: more threads than cores would only compete for the interpreter.
_THREADS = ThreadPoolExecutor(DECODERS)


class InferenceClient:
    """Asks one model for one step. It retries bad answers, and logs every call."""

    def __init__(
        self,
        model: Model,
        stored: StoredAnswers,
        log: Callable[[Row], None],
        costs: CostTracker,
        limiter: ConcurrencyLimiter,
        caller: Caller,
        *,
        has_answered_before: Callable[[], bool],
        retry_failed: bool = False,
    ) -> None:
        self._model, self._stored, self._log, self._costs = model, stored, log, costs
        self._limiter, self._caller, self._retry_failed = limiter, caller, retry_failed
        self._has_answered_before = cache(has_answered_before)
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._retried: set[str] = set()
        self._refusals: list[tuple[str, str]] = []
        """Each refused request's episode and error."""
        self._answered = False
        self._in_flight, self._is_idle = 0, asyncio.Event()
        self._stop: ServerError | None = None
        self._connection = AsyncExitStack()
        self._opening: asyncio.Task[Backend] | None = None
        self._first_requests: list[Request] = []

    async def aclose(self) -> None:
        """Close the connection, or unload the model."""
        await self._connection.aclose()

    async def raise_if_server_at_fault(self) -> None:
        """If every request was refused, find out with a plain one whether any could succeed."""
        is_all_refused = self._refusals and not self._answered
        if is_all_refused and await (await self._connect()).refuses_greeting():
            raise self._all_refused()

    async def ask(self, recording: Recording, questions: Sequence[Question[Any]]) -> list[Any]:
        """Return each question's parsed answer, or its `Failure`."""
        keys = [self._stored.key(question.request) for question in questions]
        distinct = dict(zip(keys, questions, strict=True))
        # Identical recordings take turns, so that the second finds the first one's answers.
        async with self._turns[recording.revision]:
            unanswered = [(key, q) for key, q in distinct.items() if self._attempts_left(key, q)]
            failures = await self._ask_model(recording, unanswered) if unanswered else {}
        return [
            failures.get(key) or question.replay(self._stored[key])
            for key, question in zip(keys, questions, strict=True)
        ]

    async def replay(
        self, otherwise: Failure, recording: Recording, questions: Sequence[Question[Any]]
    ) -> list[Any]:
        """Like `ask`, but from the stored answers alone."""
        results = (q.replay(self._stored[self._stored.key(q.request)]) for q in questions)
        return [otherwise if result is None else result for result in results]

    def _attempts_left(self, key: str, question: Question[Any]) -> range:
        again = self._retry_failed and key not in self._retried
        return question.attempts_left(self._stored[key], self._model.attempts, again=again)

    async def _ask_model(
        self, recording: Recording, questions: list[tuple[str, Question[Any]]]
    ) -> dict[str, Failure]:
        """Store an answer to each question. Return the failures that left none."""
        failures: dict[str, Failure] = {}
        undecoded = dict(questions)
        if self._opening is None:
            self._first_requests += [question.request for _, question in questions]
        rendered = decode(recording, [question.request.frame_plans for _, question in questions])

        async def settle(key: str, question: Question[Any], jpegs: Jpegs) -> None:
            if refusal := await self._attempt(recording, key, question, jpegs):
                failures[key] = refusal

        async with asyncio.TaskGroup() as calls, self._limiter.decoders:
            while undecoded:
                await self._limiter.room_for_frames()
                try:
                    index, jpegs = await asyncio.wrap_future(_THREADS.submit(rendered.__next__))
                except EpisodeError as error:
                    failures |= dict.fromkeys(undecoded, Failure(error.status, str(error)))
                    break
                key = questions[index][0]
                call = calls.create_task(settle(key, undecoded.pop(key), jpegs))
                size = sum(len(j) for clip in jpegs for j in clip)
                call.add_done_callback(self._limiter.hold(size))
            rendered.close()
        return failures

    async def _attempt(
        self, recording: Recording, key: str, question: Question[Any], jpegs: Jpegs
    ) -> Failure | None:
        attempts = self._attempts_left(key, question)
        self._retried.add(key)
        for attempt in attempts:
            call = partial(self._call, recording, key, question, jpegs, attempt)
            answer = await call()
            if isinstance(answer, RefusedError) and answer.is_new_limit:
                # A new limit relabels the dataset, so one wrong count must not set it.
                answer = await call(to_confirm=answer)
            if isinstance(answer, RefusedError):
                if answer.is_transient and attempt != attempts[-1]:
                    continue
                self._note_refusal(recording, answer)
                return Failure(answer.status, str(answer))
            self._stored[key][attempt], self._answered = answer, True
            if answer.model and not is_same_model(self._model.name, answer.model):
                self._caller.warn(
                    f"Flora asked for {self._model.name}, but {answer.model} answered. "
                    "The column answered_by of model_calls says which requests."
                )
            if not (self._model.is_local or PROVIDERS[self._model.api].takes_video):
                learn_reasoning(self._caller.profile, answer)
            if not isinstance(question.read(answer), Failure):
                break
        return None

    async def _call(
        self,
        recording: Recording,
        key: str,
        question: Question[Any],
        jpegs: Jpegs,
        attempt: int,
        to_confirm: RefusedError | None = None,
    ) -> Answer | RefusedError:
        """Send one request and log it. Raise if it loses frames again, as `to_confirm` did."""
        backend = await self._connect()
        call: Row = {"request_key": key, "attempt": attempt}
        async with self._limiter.turn():
            request = self._at_attempt(key, question.request, attempt)
            async with self._costs.reserve(request) as charge, self._sending():
                sent, refusal = time.monotonic(), None
                try:
                    answer = await backend.answer(request, jpegs)
                    if to_confirm and not answer.prompt_tokens:  # It may have lost frames too.
                        raise RefusedError(str(to_confirm), to_confirm.status, answer)
                    result = question.read(answer)
                except RefusedError as error:
                    refusal, result = error, Failure(error.status, str(error))
                if paid := (refusal.usage if refusal else answer):
                    call |= token_columns(paid) | {"cost": charge(paid)}
                if not refusal:
                    call |= _answer_columns(answer)
                call["latency_s"] = time.monotonic() - sent
                self._log(call | self._describe(recording, question, result))
                if to_confirm and refusal and refusal.is_new_limit:
                    self._caller.profile.context = max(to_confirm.tokens_read, refusal.tokens_read)
                    raise ServerLimitError(f"{self._model.name}: {refusal}")
        return refusal or answer

    @asynccontextmanager
    async def _sending(self) -> AsyncIterator[None]:
        """Hold back an error that ends the step until the requests in flight are answered.

        They are paid for, and would be cancelled. No new request is sent meanwhile.
        """
        if not self._stop:
            self._in_flight += 1
            self._is_idle.clear()
            try:
                yield
                return
            except (ServerLimitError, NoCreditError) as error:
                self._stop = self._stop or error
            finally:
                self._in_flight -= 1
                if not self._in_flight:
                    self._is_idle.set()
        await self._is_idle.wait()
        raise self._stop

    def _at_attempt(self, key: str, request: Request, attempt: int) -> Request:
        profile = self._caller.profile
        limit = answer_limit(request.max_tokens, profile, self._stored[key].values())
        if profile.context:  # Some servers refuse a request whose longest answer would not fit.
            room = profile.context - profile.prompt_tokens(request, self._model)
            limit = min(limit, max(ANSWER_ROOM, room - ANSWER_ROOM))
        return replace(request.at_attempt(attempt), max_tokens=limit)

    def _note_refusal(self, recording: Recording, refusal: RefusedError) -> None:
        if refusal.status != "moderated":
            self._refusals.append((recording.episode_id, str(refusal)))
        if (
            not self._answered
            and len(self._refusals) >= _REFUSALS_TO_STOP
            and len(dict(self._refusals)) >= _EPISODES_TO_STOP
            and not self._has_answered_before()
        ):
            raise self._all_refused()

    def _all_refused(self) -> ServerError:
        episode_id, error = self._refusals[0]
        return ServerError(f"{self._model.name} refused every request. For {episode_id}: {error}")

    async def _connect(self) -> Backend:
        """Connect only once a call is due, since a model takes from seconds to minutes to load."""
        if self._opening is None:
            opening = connect(self._model, self._first_requests, self._caller)
            self._opening = asyncio.create_task(self._connection.enter_async_context(opening))
        return await self._opening

    def _describe(self, recording: Recording, question: Question[Any], result: object) -> Row:
        call: Row = {
            "recording_id": recording.recording_id,
            "revision": recording.revision,
            "kind": question.kind,
            "start_s": question.start / SECOND,
            "end_s": question.end / SECOND,
            "model": self._model.name,
            "status": "ok",
            "called_at": datetime.now(UTC),
        }
        if isinstance(result, Failure):
            call |= {"status": result.status, "error": result.error}
        return call


def is_same_model(asked: str, answered: str) -> bool:
    """Return whether two names differ only by a folder, a date or the tag `latest`."""
    names = (name.lower().rpartition("/")[2] for name in (asked, answered))
    return len({re.sub(r"(:latest|-[\d-]{8,10}|-00\d|\.gguf)$", "", name) for name in names}) == 1


def token_columns(answer: Answer) -> Row:
    """Return an answer's token counts and the model that it names, as columns of `model_calls`."""
    counts = {"prompt_tokens": answer.prompt_tokens, "completion_tokens": answer.completion_tokens}
    return counts | {"answered_by": answer.model}


def _answer_columns(answer: Answer) -> Row:
    samples = SAMPLES.dump_json(answer.samples, exclude_defaults=True).decode()
    return {"raw_answer": answer.samples[0].text, "samples": samples}
