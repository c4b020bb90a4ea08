"""What a plan would cost, found by replaying the stored answers and counting the other requests."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from flora_assets.event_loop import run_coroutine
from flora_assets.inference.answers import stored_answers
from flora_assets.inference.question import Failure, Question
from flora_assets.labels.base import ComputedLabel, Inputs
from flora_assets.labels.catalog import AnyModelLabel, make_label, with_inputs
from flora_assets.labels.model_label import ModelLabel, example_input
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS
from flora_assets.pipeline.backlog import backlog
from flora_assets.pipeline.label import label_episode
from flora_assets.pipeline.plan import LabelPlan
from flora_assets.video.frame_plan import evenly_spaced
from flora_assets.video.recording import Recording

SAMPLE = 200
"""At most this many episodes of a dataset are read. The rest are assumed to be like them."""
_THINKING_TOKENS = 2000
_UNASKED = Failure("unasked", "")
_COUNTS = ("episodes", "calls", "prompt_tokens", "completion_tokens")


def estimate(lake: Lake, plan: LabelPlan) -> list[Row]:
    """Return the episodes, hours, calls, tokens and cost that each step has left."""
    pending = _pending_episodes(lake, plan)
    sample = evenly_spaced(pending, min(SAMPLE, len(pending)))
    recordings = list(filter(None, map(plan.changes.current_recording, sample)))
    estimator = _Estimator(lake, plan, recordings)
    for recording in recordings:
        run_coroutine(estimator.add(recording))
    scale = len(pending) / len(sample) if sample else 0
    rows = []
    for step in plan.steps:
        totals, spec = estimator.totals[step], plan.dataset.specs[step]
        counts = {name: round(totals[name] * scale) for name in _COUNTS}
        tokens = counts["prompt_tokens"], counts["completion_tokens"]
        row = {"dataset": plan.dataset.name, "step": step, "model": spec.model.name or None}
        hours = totals["microseconds"] * scale / 3.6e9
        cost = spec.model.cost(*tokens) if spec.role else 0.0
        rows.append(row | counts | {"hours": hours, "cost": cost})
    return rows


def _pending_episodes(lake: Lake, plan: LabelPlan) -> list[str]:
    batches = backlog(lake, plan.dataset, plan.steps, retry_failed=plan.changes.retry_failed)
    present = latest(lake.scan(ARRIVALS).filter(dataset=plan.dataset.name), "episode_id")
    batch_of = dict(lake.collect(present.select("episode_id", "batch_id")).iter_rows())
    changes = plan.changes.by_episode()
    return [
        id_
        for id_, episode in plan.changes.episodes.items()
        if episode.tracks and (changes.get(id_) == "new" or batch_of.get(id_) in batches)
    ]


class _Estimator:
    """Labels episodes as a run would, but counts each request that has no stored answer."""

    def __init__(self, lake: Lake, plan: LabelPlan, recordings: list[Recording]) -> None:
        specs = [plan.dataset.specs[step] for step in plan.steps]
        # A computed label matters only if a model label reads it.
        needed = with_inputs({spec.label for spec in specs if spec.role})
        self._specs = [spec for spec in specs if spec.label in needed]
        revisions = {recording.revision for recording in recordings}
        names = {model.name for model in plan.models}
        self._stored = {name: stored_answers(lake, revisions, name) for name in names}
        self._retry_failed = plan.changes.retry_failed
        self._counted: set[str] = set()
        self.totals: dict[str, Counter[str]] = defaultdict(Counter)

    async def add(self, recording: Recording) -> None:
        known: dict[str, list[Row]] = defaultdict(list)
        for spec in self._specs:
            label, totals = make_label(spec, Inputs.of(known)), self.totals[spec.step]
            if isinstance(label, ComputedLabel):
                known[spec.label] += label.rows(recording)
                continue
            assert isinstance(label, ModelLabel)
            calls_before = totals["calls"]
            (rows,) = await label_episode(partial(self._replay, label), [label], recording)
            if any(row["status"] == _UNASKED.status for row in rows):
                rows = example_input(spec.label, recording)
            known[spec.label] += rows
            if totals["calls"] > calls_before:
                totals.update(episodes=1, microseconds=recording.clock.duration)

    async def _replay(
        self, label: AnyModelLabel, recording: Recording, questions: Sequence[Question[Any]]
    ) -> list[Any]:
        model, results = label.spec.model, []
        for question in questions:
            request, key = question.request, question.request.key(model)
            attempts = self._stored[model.name][key]
            is_due = question.attempts_left(attempts, model.attempts, again=self._retry_failed)
            if is_due and key not in self._counted:
                self._counted.add(key)
                tokens = label.answer_tokens(request) + (
                    _THINKING_TOKENS if request.thinking else 0
                )
                self.totals[label.spec.step].update(
                    calls=1,
                    prompt_tokens=request.prompt_tokens(model),
                    completion_tokens=min(tokens, request.max_tokens) * request.samples,
                )
            results.append(_UNASKED if is_due else question.replay(attempts))
        return results
