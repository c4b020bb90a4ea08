"""Reward functions, which score an answer from 0 to 1."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import cast

from flora_assets.config.schema import Model
from flora_assets.core.event_loop import run_coroutine
from flora_assets.evaluation import judge
from flora_assets.inference import request
from flora_assets.inference.answers import CallLog
from flora_assets.inference.backends import connect
from flora_assets.inference.budget import CostTracker
from flora_assets.inference.client import token_columns
from flora_assets.inference.context import RunContext
from flora_assets.inference.profile import load_profile
from flora_assets.inference.question import Failure
from flora_assets.inference.request import Answer, Backend, BadAnswerError, RefusedError, Request
from flora_assets.inference.server import Caller
from flora_assets.labels import captions, segment_video, segments
from flora_assets.labels.matching import f1, match
from flora_assets.labels.stitching import Action, Window
from flora_assets.lake.store import Lake
from flora_assets.pipeline.inference import calling
from flora_assets.training.samples import DatasetCard, TrainingExample
from flora_assets.video.clock import SECOND, micros

Rollout = tuple[TrainingExample, request.Sample]
"""A training example, and the answer that the model generated for it."""
RewardFunction = Callable[[Sequence[Rollout]], list[float | None]]
"""Scores each rollout. None means that the judge failed, not that the answer is bad."""

_WRONG_FLAG_PENALTY_S, _MAX_JUDGE_TOKENS = 0.5, 512


def reward_for(
    card: DatasetCard, judge_model: Model | None, metered: tuple[Lake, RunContext] | None = None
) -> RewardFunction | None:
    """Return the reward function for a training set's role, or None if there is none.

    With `metered`, the judge's calls are stored in that lake, and count toward that run's caps.
    """
    if card.role == "segmenter":
        tick = micros(segments.Segments(card.specs[0]).options.tick_s)
        return lambda rollouts: [_window_reward(tick, *each) for each in rollouts]
    if card.role == "captioner" and judge_model:
        return partial(_caption_rewards, judge_model, metered, {})
    return None


def blend(f1_at_half: float, f1_strict: float, precision: float, boundaries: float) -> float:
    """Return the weighted sum of the four parts of the segmentation reward."""
    return 0.45 * f1_at_half + 0.15 * f1_strict + 0.25 * precision + 0.15 * boundaries


def segment_reward(predicted: Sequence[Action], reference: Sequence[Action]) -> float:
    """Score predicted actions against the reference by F1, precision and boundary error."""
    if not predicted:
        return float(not reference)

    def closeness(i: int, j: int) -> float:
        a, b = predicted[i], reference[j]
        flags = (a.open_start != b.open_start) + (a.open_end != b.open_end)
        distance_s = (abs(a.start - b.start) + abs(a.end - b.end)) / SECOND
        error = distance_s + _WRONG_FLAG_PENALTY_S * flags
        return max(0, 1 - error)

    ours, theirs = ([(a.start, a.end) for a in side] for side in (predicted, reference))
    pairs = match(ours, theirs, 0.5, closeness)
    boundaries = sum(closeness(i, j) for i, j in pairs) / max(1, len(pairs))
    return blend(f1(ours, theirs, 0.5), f1(ours, theirs, 0.75), len(pairs) / len(ours), boundaries)


def core_actions(window: Window, tick: int, completion: request.Sample) -> list[Action]:
    """Parse an answer, and return its actions clipped to the window's core."""
    start, end = window.kept
    view = segment_video.parse(window, tick, Answer((completion,))).within(window.kept)
    return [
        replace(each, start=max(each.start, start), end=min(each.end, end))
        for each in view.fragments
    ]


def _window_reward(tick: int, sample: TrainingExample, completion: request.Sample) -> float:
    assert sample.window is not None
    reference = core_actions(sample.window, tick, request.Sample(sample.answer))
    try:
        return segment_reward(core_actions(sample.window, tick, completion), reference)
    except BadAnswerError:
        return 0


def _caption_rewards(
    model: Model,
    metered: tuple[Lake, RunContext] | None,
    grades: dict[tuple[str, str], float | None],
    rollouts: Sequence[Rollout],
) -> list[float | None]:
    """Grade captions with the judge. `grades` caches its answers, so no pair is asked twice."""
    pairs = [(sample.answer, _caption(completion)) for sample, completion in rollouts]
    new = sorted({pair for pair in pairs if pair[1] and pair not in grades})

    async def grade_all(calls: CallLog | None, costs: CostTracker | None) -> list[float | None]:
        without_preflight = model.model_copy(update={"preflight": False})
        async with connect(without_preflight, [], Caller()) as backend:
            ask = partial(_ask, backend, model, calls, costs)
            # Calls in flight are paid for, so let them finish even if a cap stops the others.
            results = await asyncio.gather(
                *(_grade(ask, model, *pair) for pair in new), return_exceptions=True
            )
        for error in (each for each in results if isinstance(each, BaseException)):
            raise error
        return cast(list[float | None], results)

    if new and metered:
        lake, run = metered
        with calling(lake, model, load_profile(lake, model), run) as (_, calls, costs):
            grades |= zip(new, run.coordinator.run(grade_all(calls, costs)), strict=True)
    elif new:
        grades |= zip(new, run_coroutine(grade_all(None, None)), strict=True)
    return [grades[pair] if pair[1] else 0 for pair in pairs]


def _caption(completion: request.Sample) -> str:
    try:
        return captions.parse(Answer((completion,)))
    except BadAnswerError:
        return ""


async def _ask(
    backend: Backend, model: Model, calls: CallLog | None, costs: CostTracker | None, asked: Request
) -> Answer:
    if calls is None or costs is None:
        return await backend.answer(asked, [])
    async with costs.reserve(asked) as charge:
        answer = await backend.answer(asked, [])
        call = {"kind": "judge", "batch_id": "training", "model": model.name, "status": "ok"}
        paid = {"cost": charge(answer), "called_at": datetime.now(UTC)}
        calls.add(call | paid | token_columns(answer))
    return answer


async def _grade(
    ask: Callable[[Request], Awaitable[Answer]], model: Model, reference: str, candidate: str
) -> float | None:
    question = judge.quality(reference, candidate, _MAX_JUDGE_TOKENS)
    for attempt in range(1, model.attempts + 1):
        try:
            grade = question.read(await ask(question.request.at_attempt(attempt)))
        except RefusedError:
            break
        if not isinstance(grade, Failure):
            return grade
    return None
