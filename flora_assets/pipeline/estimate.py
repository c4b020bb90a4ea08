"""What an order would cost, found by replaying stored answers and counting the rest."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from flora_assets.config.schema import LabelName
from flora_assets.inference.answers import stored_answers
from flora_assets.inference.question import Failure, Question
from flora_assets.labels.base import spread
from flora_assets.labels.captions import Captions, segments_by_episode
from flora_assets.labels.registry import labeler_for
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS
from flora_assets.pipeline.backlog import backlog
from flora_assets.pipeline.label import label_episode
from flora_assets.pipeline.plan import LabelPlan
from flora_assets.video.recording import Recording

SAMPLE = 200
"""The most episodes of a dataset that are read. The rest are taken to be like them."""
ACTION_S = 4
"""How long an action is taken to be, where none is known yet."""
_ANSWER_TOKENS: dict[LabelName, int] = {
    "segments": 110,
    "captions": 20,
    "outcome": 6,
    "dense": 70,
    "rubric": 30,
}
_RATIONALE_TOKENS, _THINKING_TOKENS = 60, 2000
_UNASKED = Failure("unasked", "")


def estimate(lake: Lake, plan: LabelPlan) -> list[Row]:
    """A row a step."""
    pending = _pending_episodes(lake, plan)
    sample = spread(pending, min(SAMPLE, len(pending)))
    recordings = list(filter(None, map(plan.changes.as_it_is_now, sample)))
    tallies = asyncio.run(_tally(lake, plan, recordings))
    scale = len(pending) / len(sample) if sample else 0
    rows = []
    for step in plan.steps:
        tally, model = tallies[step], plan.dataset.specs[step].model
        counts = {
            name: round(tally[name] * scale)
            for name in ("episodes", "calls", "prompt_tokens", "completion_tokens")
        }
        cost = model.cost(counts["prompt_tokens"], counts["completion_tokens"])
        row = {"dataset": plan.dataset.name, "step": step, "model": model.name}
        rows.append(row | counts | {"hours": tally["microseconds"] * scale / 3.6e9, "cost": cost})
    return rows


def _pending_episodes(lake: Lake, plan: LabelPlan) -> list[str]:
    changes = plan.changes
    batches = backlog(lake, plan.dataset, plan.steps, retry_failed=changes.retry_failed)
    present = latest(lake.scan(ARRIVALS).filter(dataset=plan.dataset.name), "episode_id")
    batch_of = dict(lake.collect(present.select("episode_id", "batch_id")).iter_rows())
    found = changes.changes()
    return [
        id_
        for id_, episode in changes.episodes.items()
        if episode.tracks and (found.get(id_) == "new" or batch_of.get(id_) in batches)
    ]


async def _tally(
    lake: Lake, plan: LabelPlan, recordings: list[Recording]
) -> dict[str, Counter[str]]:
    specs = [plan.dataset.specs[step] for step in plan.steps]
    revisions = {recording.revision for recording in recordings}
    stored = {name: stored_answers(lake, revisions, name) for name in {s.model.name for s in specs}}
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    counted: set[str] = set()

    async def replay(
        spec: LabelSpec, recording: Recording, questions: Sequence[Question[Any]]
    ) -> list[Any]:
        results = []
        for question in questions:
            key = question.request.key(spec.model)
            attempts = stored[spec.model.name][key]
            again = plan.changes.retry_failed
            is_due = question.attempts_left(attempts, spec.model.attempts, again=again)
            if is_due and key not in counted:
                counted.add(key)
                tallies[spec.step].update(_tokens(spec, question))
            results.append(_UNASKED if is_due else question.replay(attempts))
        return results

    for recording in recordings:
        actions: list[Row] = []
        for spec in specs:
            is_caption = spec.label == "captions"
            labeler = (
                Captions(spec, segments_by_episode(actions)) if is_caption else labeler_for(spec)
            )
            calls = tallies[spec.step]["calls"]
            (rows,) = await label_episode(partial(replay, spec), [labeler], recording)
            if spec.label == "segments":
                actions = [action for row in rows for action in _known_or_assumed(row)]
            if tallies[spec.step]["calls"] > calls:
                tallies[spec.step].update(episodes=1, microseconds=recording.clock.duration)
    return tallies


def _tokens(spec: LabelSpec, question: Question[Any]) -> dict[str, int]:
    request = question.request
    usual = _ANSWER_TOKENS[spec.label] + request.thinking * _THINKING_TOKENS
    usual += spec.options.get("rationale", 0) * _RATIONALE_TOKENS
    return {
        "calls": 1,
        "prompt_tokens": request.prompt_tokens(spec.model),
        "completion_tokens": min(usual, request.max_tokens) * request.samples,
    }


def _known_or_assumed(segment: Row) -> list[Row]:
    if segment["status"] != _UNASKED.status:
        return [segment] if segment["status"] == "ok" else []
    start, end = segment["unknown_start_s"], segment["unknown_end_s"]
    edges = np.linspace(start, end, max(1, round((end - start) / ACTION_S)) + 1).tolist()
    return [segment | {"segment_id": "", "start_s": a, "end_s": b} for a, b in pairwise(edges)]
