"""What a plan would cost, found by replaying the stored answers and counting the other requests."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import polars as pl

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.copies import one_of_each_copy
from flora_assets.catalog.datasets import earlier_models
from flora_assets.catalog.imports import current_imports, imported_rows
from flora_assets.config.schema import Model
from flora_assets.core.event_loop import run_coroutine
from flora_assets.inference.answers import stored_answers
from flora_assets.inference.prices import token_cost
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.request import Request
from flora_assets.labels.base import ComputedLabel, Inputs
from flora_assets.labels.catalog import AnyModelLabel, make_label, with_inputs
from flora_assets.labels.model_label import ModelLabel, example_input
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import MODEL_CALLS
from flora_assets.pipeline.backlog import Backlog, backlog
from flora_assets.pipeline.label import label_episode
from flora_assets.pipeline.plan import LabelPlan
from flora_assets.pipeline.servers import expected_profile
from flora_assets.quality.gate import held_episodes, scan_faults
from flora_assets.video.clock import SECOND
from flora_assets.video.frame_plan import evenly_spaced
from flora_assets.video.recording import Recording

SAMPLE = 200
"""At most this many episodes of a dataset are read. The rest are assumed to be like them."""
_THINKING_TOKENS, _LOW_EFFORT_TOKENS = 2000, 500
_UNASKED = Failure("unasked", "")
_COUNTS = ("episodes", "calls", "prompt_tokens", "completion_tokens")


def estimate(lake: Lake, plan: LabelPlan, sample_size: int = SAMPLE) -> list[Row]:
    """Return the episodes, hours, calls, tokens and cost that each step has left."""
    pending = _pending_episodes(plan)
    if len(pending) > SAMPLE == sample_size:  # A copy costs nothing, and a sample would miss that.
        pending = one_of_each_copy(plan.changes, pending)
    sample = evenly_spaced(pending, min(sample_size, len(pending)))
    recordings = list(filter(None, map(plan.changes.current_recording, sample)))
    estimator = _Estimator(lake, plan, recordings)
    for recording in recordings:
        run_coroutine(estimator.add(recording))
    scale = len(pending) / len(sample) if sample else 0
    rows = []
    for step in (step for step in plan.steps if not LABELS[label_of(step)].is_scan):
        totals, spec = estimator.totals[step], plan.dataset.specs[step]
        counts = {name: round(totals[name] * scale) for name in _COUNTS}
        row = {"dataset": plan.dataset.name, "step": step, "model": spec.model.name or None}
        hours = totals["microseconds"] * scale / 3.6e9
        is_priced = not spec.role or estimator.cost(spec.model, 1, 1) is not None
        cost = estimator.costs[step] * scale if is_priced else None
        per_hour = cost / hours if cost is not None and hours else None
        rows.append(row | counts | {"hours": hours, "cost": cost, "cost_per_hour": per_hour})
    return rows


def called_models(lake: Lake, plan: LabelPlan) -> set[Model]:
    """Return the models that a plan will call. Usually its first episode shows that."""
    for sample_size in (1, SAMPLE):
        rows = estimate(lake, plan, sample_size)
        models = {plan.dataset.specs[row["step"]].model for row in rows if row["calls"]}
        if models >= set(plan.models):
            break
    return models


def _pending_episodes(plan: LabelPlan) -> list[str]:
    due, changes = _due(plan, plan.pending(plan.dataset)), plan.changes.by_episode()
    return [
        id_
        for id_, episode in plan.changes.episodes.items()
        if episode.tracks and (id_ in due or changes.get(id_) in ("new", "moved"))
        if plan.changes.only is None or id_ in plan.changes.only
    ]


def _scanned_episodes(lake: Lake, plan: LabelPlan) -> dict[str, str]:
    """Return the batch of each episode whose scan is up to date."""
    outdated = _due(plan, backlog(lake, plan.dataset, ["motion"]), "motion")
    outdated |= plan.changes.by_episode().keys()
    return {id_: row["batch_id"] for id_, row in plan.changes.known.items() if id_ not in outdated}


def _due(plan: LabelPlan, pending: Backlog, step: str | None = None) -> set[str]:
    """Return the episodes that a backlog has this step for, or any."""
    return {
        id_
        for id_, row in plan.changes.known.items()
        for each, recordings in pending.get(row["batch_id"], {}).items()
        if step in (None, each) and (recordings is None or row["recording_id"] in recordings)
    }


class _Estimator:
    """Labels episodes as a run would, but counts each request that has no stored answer."""

    def __init__(self, lake: Lake, plan: LabelPlan, recordings: list[Recording]) -> None:
        specs = [plan.dataset.specs[step] for step in plan.steps]
        # A computed label matters only if a model label reads it.
        needed = with_inputs({spec.label for spec in specs if spec.role})
        self._specs = [spec for spec in specs if spec.label in needed]
        if any(spec.skips_idle for spec in self._specs) and "motion" not in needed:
            self._specs.insert(0, plan.dataset.specs["motion"])
        revisions = {recording.revision for recording in recordings}
        earlier, models = earlier_models(lake), set(plan.models)
        self._stored = {model: stored_answers(lake, revisions, model, earlier) for model in models}
        self._profiles = {model: expected_profile(lake, model) for model in models}
        self._usual_lengths = _usual_lengths(
            lake, [model.name for model in models if self._profiles[model].reasoning_room]
        )
        self._retry_failed = plan.changes.retry_failed
        self._plan, self._scanned_in = plan, _scanned_episodes(lake, plan)
        self._held_in = cache(lambda id_: held_episodes(Batch.load(lake, id_), plan.dataset.checks))
        videos = {each.recording_id or each.episode_id: each.revision for each in recordings}
        tasks = {each.recording_id or each.episode_id: each.task for each in recordings}
        self._imports = current_imports(lake, plan.dataset.id, videos, tasks=tasks)
        self._counted: set[str] = set()
        self.totals: dict[str, Counter[str]] = defaultdict(Counter)
        self.costs: dict[str, float] = defaultdict(float)

    def cost(self, model: Model, prompt: float, completion: float) -> float | None:
        return token_cost(model, self._profiles[model], prompt, completion)

    async def add(self, recording: Recording) -> None:
        if not self._specs or self._is_held(recording):
            return
        known: dict[str, list[Row]] = defaultdict(list)
        imports = self._imports.get(recording.recording_id or recording.episode_id, {})
        own = {
            step: [row | {"episode_id": recording.episode_id} for row in rows]
            for step, rows in imported_rows(
                imports.values(), recording.clock.duration / SECOND
            ).items()
        }
        for spec in self._specs:
            inputs = Inputs.of(known)
            if spec.step in own and not self._plan.dataset.label_imported:
                inputs = replace(inputs, imported=frozenset([recording.episode_id]))
            label, totals = make_label(spec, inputs), self.totals[spec.step]
            if isinstance(label, ComputedLabel):
                known[spec.label] += label.rows(recording)
                continue
            assert isinstance(label, ModelLabel)
            calls_before = totals["calls"]
            (rows,) = await label_episode(partial(self._replay, label), [label], recording)
            if any(row["status"] == _UNASKED.status for row in rows):
                rows = example_input(spec.label, recording)
            known[spec.label] += own.get(spec.step, rows)
            if totals["calls"] > calls_before:
                totals.update(episodes=1, microseconds=recording.clock.duration)

    def _is_held(self, recording: Recording) -> bool:
        """Look at the lake's scan of the episode, or else scan it now."""
        dataset, batch_id = self._plan.dataset, self._scanned_in.get(recording.episode_id)
        if batch_id:
            return recording.episode_id in self._held_in(batch_id)
        scanner = make_label(dataset.specs["motion"])
        assert isinstance(scanner, ComputedLabel)
        return any(scan_faults(scanner.rows(recording)[0], dataset.checks))

    async def _replay(
        self, label: AnyModelLabel, recording: Recording, questions: Sequence[Question[Any]]
    ) -> list[Any]:
        model, results = label.spec.model, []
        for question in questions:
            request, key = question.request, self._stored[model].key(question.request)
            attempts = self._stored[model][key]
            is_due = question.attempts_left(attempts, model.attempts, again=self._retry_failed)
            if is_due and key not in self._counted:
                self._counted.add(key)
                prompt = self._profiles[model].prompt_tokens(request, model)
                completion = self._completion_tokens(label, request)
                self.totals[label.spec.step].update(
                    calls=1, prompt_tokens=prompt, completion_tokens=completion
                )
                self.costs[label.spec.step] += self.cost(model, prompt, completion) or 0
            results.append(_UNASKED if is_due else question.replay(attempts))
        return results

    def _completion_tokens(self, label: AnyModelLabel, request: Request) -> int:
        model, tokens = label.spec.model, label.answer_tokens(request)
        if self._profiles[model].reasoning_room:
            assumed = (tokens + _LOW_EFFORT_TOKENS) * request.samples
            return round(self._usual_lengths.get((model.name, label.name), assumed))
        tokens += _THINKING_TOKENS if request.thinking else 0
        return min(tokens, request.max_tokens) * request.samples


def _usual_lengths(lake: Lake, models: list[str]) -> dict[tuple[str, str], float]:
    """Return the mean tokens of these models' answers so far, by model and label."""
    if not models:
        return {}
    calls = lake.scan(MODEL_CALLS).filter(pl.col("model").is_in(models), status="ok")
    means = calls.drop_nulls("completion_tokens").group_by("model", "kind")
    rows = lake.collect(means.agg(pl.mean("completion_tokens"))).iter_rows()
    return {(model, kind): tokens for model, kind, tokens in rows}
