"""Getting a batch's questions answered: from the lake if it can, else by decoding and asking."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from typing import Any

from flora_assets.config.schema import Model
from flora_assets.errors import EpisodeError, ServerError
from flora_assets.inference.answers import SAMPLES, StoredAnswers
from flora_assets.inference.backends import connect
from flora_assets.inference.budget import CostTracker
from flora_assets.inference.concurrency import ConcurrencyLimiter
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.request import Answer, Backend, RefusedError, Request
from flora_assets.lake.table import Row
from flora_assets.sources.frames import DECODERS, decode
from flora_assets.video.clock import SECOND
from flora_assets.video.frame_plan import Jpegs
from flora_assets.video.recording import Recording

# This many refusals and no answer mean that the server is at fault, not the episodes.
_REFUSALS_TO_STOP = 8
# For all of the process's ops: more threads than cores only fight over the interpreter.
_THREADS = ThreadPoolExecutor(DECODERS)


class InferenceClient:
    def __init__(
        self,
        model: Model,
        stored: StoredAnswers,
        log: Callable[[Row], None],
        costs: CostTracker,
        limiter: ConcurrencyLimiter,
        warn: Callable[[str], None],
        *,
        retry_failed: bool = False,
    ) -> None:
        self._model, self._stored, self._log, self._costs = model, stored, log, costs
        self._warn, self._retry_failed = warn, retry_failed
        self._limiter = limiter
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._retried: set[str] = set()
        self._refusals: list[str] = []
        self._answered = False
        self._connection = AsyncExitStack()
        self._opening: asyncio.Task[Backend] | None = None
        self._first_requests: list[Request] = []

    async def aclose(self) -> None:
        await self._connection.aclose()

    def blame_server_if_all_refused(self, at_least: int = 1) -> None:
        if len(self._refusals) >= at_least and not self._answered:
            raise ServerError(
                f"{self._model.name} refused every request: {self._refusals[0]}\nIf they are too "
                "long, raise vLLM's --max-model-len, or lower max_pixels under [models]."
            )

    async def ask(self, recording: Recording, questions: Sequence[Question[Any]]) -> list[Any]:
        """Each question's value, or its Failure."""
        keys = [question.request.key(self._model) for question in questions]
        distinct = dict(zip(keys, questions, strict=True))
        # Identical recordings take turns, so that the second finds the first one's answers.
        async with self._turns[recording.revision]:
            unanswered = [(key, q) for key, q in distinct.items() if self._attempts_left(key, q)]
            failures = await self._ask_model(recording, unanswered) if unanswered else {}
        self._answered |= any(self._stored[key] for key in keys)
        return [
            failures.get(key) or question.replay(self._stored[key])
            for key, question in zip(keys, questions, strict=True)
        ]

    def _attempts_left(self, key: str, question: Question[Any]) -> range:
        again = self._retry_failed and key not in self._retried
        return question.attempts_left(self._stored[key], self._model.attempts, again=again)

    async def _ask_model(
        self, recording: Recording, questions: list[tuple[str, Question[Any]]]
    ) -> dict[str, Failure]:
        """Store an answer to each question. Returns the failures that left none."""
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
                call.add_done_callback(
                    self._limiter.hold(sum(len(j) for clip in jpegs for j in clip))
                )
            rendered.close()
        return failures

    async def _attempt(
        self, recording: Recording, key: str, question: Question[Any], jpegs: Jpegs
    ) -> Failure | None:
        attempts = self._attempts_left(key, question)
        self._retried.add(key)
        backend = await self._connect()
        for attempt in attempts:
            call: Row = {"request_key": key, "attempt": attempt}
            async with self._limiter.turn(), self._costs.reserve(question.request) as charge:
                sent = time.monotonic()
                try:
                    answer = await backend.answer(question.request.at_attempt(attempt), jpegs)
                    result, call["cost"] = question.read(answer), charge(answer)
                except RefusedError as error:
                    answer, result = None, Failure("refused", str(error))
                call["latency_s"] = time.monotonic() - sent
                self._log(call | self._describe(recording, question, answer, result))
            if answer is None:
                assert isinstance(result, Failure)
                self._refusals.append(result.error)
                self.blame_server_if_all_refused(_REFUSALS_TO_STOP)
                return result
            self._stored[key][attempt], self._answered = answer, True
            if not isinstance(result, Failure):
                break
        return None

    async def _connect(self) -> Backend:
        """Only once a call is due, since a model takes from seconds to minutes to load."""
        if self._opening is None:
            opening = connect(
                self._model, self._first_requests, self._limiter.overloaded, self._warn
            )
            self._opening = asyncio.create_task(self._connection.enter_async_context(opening))
        return await self._opening

    def _describe(
        self, recording: Recording, question: Question[Any], answer: Answer | None, result: object
    ) -> Row:
        call: Row = {
            "episode_id": recording.episode_id,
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
        if answer:
            call |= {
                "raw_answer": answer.samples[0].text,
                "samples": SAMPLES.dump_json(answer.samples, exclude_defaults=True).decode(),
                "prompt_tokens": answer.prompt_tokens,
                "completion_tokens": answer.completion_tokens,
            }
        return call
