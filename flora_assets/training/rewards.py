"""How good an answer is, from 0 to 1."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from flora_assets.config.schema import Model
from flora_assets.evaluation import judge
from flora_assets.event_loop import run_coroutine
from flora_assets.inference import request
from flora_assets.inference.backends import connect
from flora_assets.inference.question import Failure
from flora_assets.inference.request import Answer, Backend, BadAnswerError, RefusedError
from flora_assets.labels import captions, segment_video, segments
from flora_assets.labels.matching import f1, match
from flora_assets.labels.stitching import Action, Window
from flora_assets.training.samples import DatasetCard, TrainingExample
from flora_assets.video.clock import SECOND, micros

Attempt = tuple[TrainingExample, request.Sample]
Reward = Callable[[Sequence[Attempt]], list[float | None]]
"""None where the judge failed, which says nothing about the answer."""

_WRONG_FLAG_S, _JUDGE_TOKENS = 0.5, 512


def reward_for(card: DatasetCard, judged_by: Model | None) -> Reward | None:
    if card.role == "segmenter":
        tick = micros(segments.Segments(card.specs[0]).options.tick_s)
        return lambda attempts: [_window_reward(tick, *each) for each in attempts]
    if card.role == "captioner" and judged_by:
        return partial(_caption_rewards, judged_by, {})
    return None


def blend(f1_at_half: float, f1_strict: float, precision: float, boundaries: float) -> float:
    return 0.45 * f1_at_half + 0.15 * f1_strict + 0.25 * precision + 0.15 * boundaries


def segment_reward(predicted: Sequence[Action], reference: Sequence[Action]) -> float:
    if not predicted:
        return float(not reference)

    def closeness(i: int, j: int) -> float:
        a, b = predicted[i], reference[j]
        flags = (a.open_start != b.open_start) + (a.open_end != b.open_end)
        error = (abs(a.start - b.start) + abs(a.end - b.end)) / SECOND + _WRONG_FLAG_S * flags
        return max(0, 1 - error)

    ours, theirs = ([(a.start, a.end) for a in side] for side in (predicted, reference))
    pairs = match(ours, theirs, 0.5, closeness)
    boundaries = sum(closeness(i, j) for i, j in pairs) / max(1, len(pairs))
    return blend(f1(ours, theirs, 0.5), f1(ours, theirs, 0.75), len(pairs) / len(ours), boundaries)


def core_actions(window: Window, tick: int, said: request.Sample) -> list[Action]:
    start, end = window.kept
    seen = segment_video.parse(window, tick, Answer((said,))).within(window.kept).fragments
    return [replace(each, start=max(each.start, start), end=min(each.end, end)) for each in seen]


def _window_reward(tick: int, sample: TrainingExample, said: request.Sample) -> float:
    assert sample.window is not None
    reference = core_actions(sample.window, tick, request.Sample(sample.answer))
    try:
        return segment_reward(core_actions(sample.window, tick, said), reference)
    except BadAnswerError:
        return 0


def _caption_rewards(
    model: Model, grades: dict[tuple[str, str], float | None], attempts: Sequence[Attempt]
) -> list[float | None]:
    """`grades` keeps what the judge has said, so that it is not asked twice."""
    pairs = [(sample.answer, _caption(said)) for sample, said in attempts]
    new = sorted({pair for pair in pairs if pair[1] and pair not in grades})

    async def grade_all() -> list[float | None]:
        quiet = model.model_copy(update={"preflight": False})
        async with connect(quiet, [], lambda: None, lambda _: None) as backend:
            return await asyncio.gather(*(_grade(backend, model, *pair) for pair in new))

    if new:
        grades |= zip(new, run_coroutine(grade_all()), strict=True)
    return [grades[pair] if pair[1] else 0 for pair in pairs]


def _caption(said: request.Sample) -> str:
    try:
        return captions.parse(Answer((said,)))
    except BadAnswerError:
        return ""


async def _grade(backend: Backend, model: Model, reference: str, candidate: str) -> float | None:
    question = judge.quality(reference, candidate, _JUDGE_TOKENS)
    for attempt in range(1, model.attempts + 1):
        try:
            grade = question.read(await backend.answer(question.request.at_attempt(attempt), []))
        except RefusedError:
            break
        if not isinstance(grade, Failure):
            return grade
    return None
