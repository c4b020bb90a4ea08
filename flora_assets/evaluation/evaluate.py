"""Scoring one label against references."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from flora_assets.catalog.views import connect
from flora_assets.config.schema import Settings
from flora_assets.core.identity import digest
from flora_assets.core.notices import model_notices
from flora_assets.errors import FloraError, UsageError
from flora_assets.evaluation import (
    answers,
    captions,
    cost,
    dense,
    outcome,
    records,
    rubric,
    segments,
)
from flora_assets.evaluation.case import Case
from flora_assets.evaluation.judging import CaptionJudge
from flora_assets.evaluation.reference_loader import is_file, load_references, locate_references
from flora_assets.evaluation.references import References, check_times
from flora_assets.evaluation.statistics import Figure, Metric, Scored, figures
from flora_assets.inference.context import RunContext
from flora_assets.inference.question import Failure
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import with_parts
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row

PROTOCOLS = ("both", "densecaptionbench", "wgo")
METRICS: dict[str, Mapping[str, Metric]] = {
    "segments": segments.METRICS,
    "captions": captions.METRICS,
    "outcome": outcome.METRICS,
    "dense": dense.METRICS,
    "rubric": rubric.METRICS,
    "answers": answers.METRICS,
}
_CAPTIONED = """
    SELECT episode_id, start_s, end_s, caption
    FROM segments LEFT JOIN captions USING (episode_id, segment_id) WHERE segments.status = 'ok'
"""
_CALLS = """
    SELECT episode_id, epoch(called_at) - latency_s AS start, epoch(called_at) AS stop
    FROM model_calls SEMI JOIN active_versions USING (episode_id, model)
    WHERE if(kind = 'seam', 'segments', kind) = $label
"""


@dataclass(frozen=True)
class EvalConfig:
    """Which label to evaluate, against which references, and how."""

    label: str
    references: str
    protocol: str = "both"
    on_reference_intervals: bool = False
    against: str | None = None
    gpu_price: float | None = None
    gpus: int = 1


@dataclass
class Evaluation:
    """The result of scoring one label against references."""

    about: Row
    figures: list[Figure] = field(default_factory=list)
    extras: dict[str, float] = field(default_factory=dict)
    unlabeled: list[str] = field(default_factory=list)
    """Episodes of the references that the lake lacks, or has no such label for."""
    failed: dict[str, str] = field(default_factory=dict)
    """The reason for each episode whose labels or judge failed."""
    comparison: dict[str, Any] | None = None
    """The differences from an earlier evaluation, if there is one to compare with."""

    @property
    def metrics(self) -> dict[str, float]:
        """Each metric's value, pooled over the episodes."""
        return {figure.metric: figure.value for figure in self.figures}

    @property
    def notices(self) -> list[str]:
        """The notices to show about the models that were used."""
        return model_notices([*self.about["model"].split(", "), self.about["judge"]])


class _Labels:
    """The lake's rows for the references' episodes."""

    def __init__(self, lake: Lake, references: References) -> None:
        self.views, self._ids = connect(lake, with_imports=False), list(references)

    def by_episode(self, query: str, **values: str) -> dict[str, list[Row]]:
        chosen = f"FROM ({query}) WHERE episode_id IN (SELECT unnest($ids)) ORDER BY ALL"
        rows = defaultdict(list)
        for row in self.views.sql(chosen, params={"ids": self._ids, **values}).pl().to_dicts():
            rows[row["episode_id"]].append(row)
        return rows

    def values(self, label: str) -> dict[str, list[Row]]:
        ok_rows = f"FROM {LABELS[label].table.name} WHERE status = 'ok'"
        return self.by_episode(_CAPTIONED if label == "captions" else ok_rows)

    def steps(self, view: str, label: str) -> dict[str, list[Row]]:
        return self.by_episode(f"FROM {view} WHERE split_part(step, ':', 1) IN {with_parts(label)}")


def evaluate(lake: Lake, settings: Settings, config: EvalConfig, run: RunContext) -> Evaluation:
    """Score a label against references, and store the result in the lake."""
    label, uri = config.label, locate_references(config.references)
    if config.on_reference_intervals and label != "captions":
        raise UsageError("--on-reference-intervals is for captions.")
    if not (references := load_references(lake, uri, label, run.progress.info)):
        if is_file(uri):
            raise UsageError(f"{uri} holds no references for {label}.")
        raise FloraError(f"No review has {label} yet: accept a whole episode in `flora review`.")
    labels = _Labels(lake, references)
    cases, result = _cases(labels, references, config)
    scored = (
        _score(CaptionJudge(lake, settings, run, cases), labels, config, result) if cases else []
    )
    if not scored:
        raise FloraError(_explain_no_scores(labels, config, result))
    method = references, config.on_reference_intervals, result.about["judge"]
    result.about |= {
        "label": label,
        "episodes": len(scored),
        "references_uri": uri,
        "references_version": digest(method, length=16),
    }
    tallies = [(each.episode_id, each.tally) for each in scored]
    result.about["evaluation_id"] = digest(result.about, tallies, length=8)
    result.figures = figures(METRICS[label], scored)
    result.extras = _extras(labels, [cases[each.episode_id] for each in scored], config)
    result.comparison = records.compare(lake, result.about, METRICS[label], scored, config.against)
    records.save_evaluation(lake, result.about, result.figures, scored)
    return result


# Without the imports, and without the episodes that the model was not asked about because of them.
_ASKED = """(
    FROM current_steps AS steps WHERE NOT is_imported OR EXISTS (
        FROM label_rows WHERE (episode_id, step) = (steps.episode_id, steps.step)
    )
)"""


def _cases(
    labels: _Labels, references: References, config: EvalConfig
) -> tuple[dict[str, Case], Evaluation]:
    episodes = labels.by_episode("SELECT episode_id, task, duration_s FROM episodes")
    versions = labels.steps(_ASKED, config.label)
    version_rows = [row for rows in versions.values() for row in rows]
    about = {
        k: ", ".join(sorted({r[k] or "" for r in version_rows}))
        for k in ("model", "prompt_version")
    }
    result, cases, predicted = Evaluation(about | {"judge": None}), {}, labels.values(config.label)
    if not config.on_reference_intervals:
        failures = labels.steps("failures", config.label)
        result.failed = {id_: f"{f[0]['status']}: {f[0]['error']}" for id_, f in failures.items()}
    for episode_id, rows in references.items():
        (episode,) = episodes.get(episode_id, [{}])
        is_labeled = episode_id in versions or config.on_reference_intervals
        # Of these, a failure cannot be scored. A failed window or caption counts as a miss.
        is_scalar = config.label in ("outcome", "rubric", "answers")
        if (
            rows
            and episode.get("duration_s")
            and is_labeled
            and (predicted[episode_id] or not is_scalar)
        ):
            check_times(episode_id, episode["duration_s"], rows)
            cases[episode_id] = Case(**episode, predicted=predicted[episode_id], references=rows)
        elif episode_id not in result.failed:
            result.unlabeled.append(episode_id)
    return cases, result


def _score(
    judge: CaptionJudge, labels: _Labels, config: EvalConfig, result: Evaluation
) -> list[Scored]:
    cases = list(judge.cases.values())
    if config.label == "outcome":
        return outcome.score(cases, labels.values("dense"))
    if config.label == "answers":
        return answers.score(cases)
    if config.label != "captions":
        scorers = {"segments": segments.score, "dense": dense.score, "rubric": rubric.score}
        return scorers[config.label](cases)
    if config.on_reference_intervals:
        spec, judge = judge.captioner, judge.with_references_captioned()
        result.about |= {"model": spec.model.name, "prompt_version": spec.prompt_version}
        lacking = (c for c in judge.cases.values() if not all(r["caption"] for r in c.predicted))
        result.failed |= {case.episode_id: "a caption could not be had" for case in lacking}
    result.about["judge"] = judge.judge.name
    both = captions.DENSE_CAPTION, captions.WGO
    protocols = [each for each in both if config.protocol in ("both", each.name)]
    grades = judge.grade(protocols, on_references=config.on_reference_intervals)
    for episode_id, grade in grades.items():
        if isinstance(grade, Failure):
            result.failed[episode_id] = f"left out, since the judge failed: {grade.error}"
    return [grade for grade in grades.values() if isinstance(grade, Scored)]


def _explain_no_scores(labels: _Labels, config: EvalConfig, result: Evaluation) -> str:
    for episode_id, reason in result.failed.items():
        return f"No episode could be scored. {episode_id}: {reason}"
    known = labels.views.sql("SELECT episode_id FROM episodes ORDER BY 1 LIMIT 2").fetchall()
    return (
        f"The lake has no {config.label} labels to match these references, and imported ones are "
        "not scored. They name episodes such "
        f"as {', '.join(result.unlabeled[:2]) or 'its own'}, and it holds "
        f"{', '.join(id_ for (id_,) in known) or 'none'}. Run `flora label` first."
    )


def _extras(labels: _Labels, cases: list[Case], config: EvalConfig) -> dict[str, float]:
    tags = "SELECT episode_id, dataset, embodiment, task FROM episodes WHERE status = 'ok'"
    pool = {episode_id: rest for episode_id, *rest in labels.views.sql(tags).fetchall()}
    chosen = [pool[case.episode_id] for case in cases]
    extras = {"coverage": cost.coverage(chosen, list(pool.values()))}
    calls = labels.by_episode(_CALLS, label=config.label) if config.gpu_price is not None else {}
    if timed := [case for case in cases if case.episode_id in calls]:
        spans = [(row["start"], row["stop"]) for case in timed for row in calls[case.episode_id]]
        hours = sum(case.duration_s for case in timed) / 3600
        rate = len(timed) / cost.busy_seconds(spans)
        extras["cost_per_video_hour"] = cost.cost_per_video_hour(
            config.gpu_price or 0, config.gpus, len(timed), hours, rate
        )
    return extras
