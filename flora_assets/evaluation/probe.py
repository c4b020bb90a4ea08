"""Testing whether the models look at the video, without any references."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from flora_assets.catalog.arrivals import find_recordings
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.views import connect
from flora_assets.config.schema import ROLES, Settings
from flora_assets.core.identity import digest
from flora_assets.errors import FloraError, UsageError
from flora_assets.evaluation.controls import EpisodeProbe, ProbeResults, truncate
from flora_assets.evaluation.records import save_evaluation
from flora_assets.evaluation.statistics import Figure, wilson
from flora_assets.inference.context import RunContext
from flora_assets.labels.matching import word_overlap
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.pipeline.inference import Ask, BatchRecording, InferenceJob, run_inference
from flora_assets.pipeline.servers import prepare_new_servers
from flora_assets.pipeline.staleness import wanted_specs
from flora_assets.video.clock import micros
from flora_assets.video.recording import Recording

PROBED_LABELS: tuple[str, ...] = ("segments", "captions", "outcome")
_BLIND_BELOW = 2 / 3
# Sample the datasets round-robin, so that a large one does not fill the sample.
_SAMPLE = """
    SELECT episode_id FROM episodes
    WHERE status = 'ok' AND dataset IN (SELECT unnest($datasets))
    ORDER BY row_number() OVER (PARTITION BY dataset ORDER BY md5($seed || revision)),
             md5($seed || revision), recording_id
    LIMIT $episodes
"""
_GRIPS = """
    SELECT episode_id, list(g ORDER BY g.start_s) FILTER (g.start_s NOT NULL)
    FROM motion LEFT JOIN grips AS g USING (episode_id)
    WHERE motion.grips NOT NULL AND episode_id IN (SELECT unnest(?)) GROUP BY episode_id
"""
_TASKS = "SELECT DISTINCT task FROM episodes WHERE task NOT NULL ORDER BY md5(task) LIMIT 50"


@dataclass(frozen=True)
class ProbeConfig:
    """Which episodes to sample for a probe, and how many seconds of each to segment."""

    episodes: int = 20
    datasets: tuple[str, ...] = ()
    seconds: float = 36
    seed: int = 0


@dataclass(frozen=True)
class ProbeReport:
    """The probe's results for one label and model."""

    spec: LabelSpec
    figures: list[Figure]
    episodes: dict[str, int]
    """The number of episodes that gave answers, by test."""
    successes_without_grip: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Literal["sees", "unclear", "blind", "no_answers"]:
        """The verdict from the frozen control, which any model that looks must notice."""
        for figure in self.figures:
            if figure.metric == "frozen":
                is_blind = figure.value < _BLIND_BELOW
                return "blind" if is_blind else "sees" if (figure.low or 0) > 0.5 else "unclear"
        return "no_answers"

    @property
    def ok(self) -> bool:
        """Whether the model answered and is not blind. If not, the command exits with 3."""
        return self.verdict not in ("blind", "no_answers")


def probe(
    lake: Lake, settings: Settings, config: ProbeConfig, run: RunContext
) -> list[ProbeReport]:
    """Probe each label's model on a sample of episodes, and store the results."""
    datasets, views = load_datasets(lake), connect(lake)
    if unknown := sorted(set(config.datasets) - set(datasets)):
        raise UsageError(f"The lake has no dataset {unknown[0]}, only {', '.join(datasets)}.")
    if not (labels := [label for label in PROBED_LABELS if label in settings.labels]):
        raise UsageError(f"The probe takes some of {','.join(PROBED_LABELS)}.")
    names = list(config.datasets or datasets)
    values = {"datasets": names, "seed": str(config.seed), "episodes": config.episodes}
    sample = find_recordings(lake, [id_ for (id_,) in views.execute(_SAMPLE, values).fetchall()])
    if not sample:
        raise FloraError("The lake has no readable episode: run `flora label SOURCE` first.")
    tasks = [task for (task,) in views.sql(_TASKS).fetchall()]
    roles = [role for role in ROLES if any(LABELS[label].role == role for label in labels)]
    prepare_new_servers(lake, [settings.model(role) for role in roles], run)
    specs = {name: wanted_specs(lake, datasets[name], settings) for name in names}
    groups: dict[tuple[str, str], tuple[LabelSpec, list[BatchRecording]]] = {}
    for label in labels:
        for batch_id, recording in sample:
            if label == "segments":
                recording = truncate(recording, micros(config.seconds))
            spec = specs[recording.episode_id.partition("/")[0]][label]
            if spec.role and (recording.task or label != "outcome"):
                key = label, digest(spec.identity())
                groups.setdefault(key, (spec, []))[1].append((batch_id, recording))
    if not groups:
        raise FloraError(
            "There is no model to probe: an outcome needs a task, and grips need none."
        )
    ids = [recording.episode_id for _, recording in sample]
    grips = {id_: rows or [] for id_, rows in views.execute(_GRIPS, [ids]).fetchall()}
    return [_probe(lake, spec, episodes, tasks, grips, run) for spec, episodes in groups.values()]


def _probe(
    lake: Lake,
    spec: LabelSpec,
    episodes: Sequence[BatchRecording],
    tasks: list[str],
    grips: dict[str, list[Row]],
    run: RunContext,
) -> ProbeReport:
    async def probe_episode(ask: Ask, recording: Recording) -> ProbeResults:
        others = [task for task in tasks if recording.task and task != recording.task]
        other = min(others, key=lambda task: word_overlap(task, recording.task or ""), default=None)
        episode = EpisodeProbe(ask, recording, spec, other, grips.get(recording.episode_id))
        tests = {"segments": episode.segments, "captions": episode.captions}
        return await tests.get(spec.label, episode.outcome)()

    by_test = defaultdict(list)
    job = InferenceJob(str(spec.role), str(spec.role), spec.model)
    by_episode = run_inference(lake, episodes, job, run, probe_episode)
    for results in by_episode:
        for test, result in results.items():
            by_test[test].append(result)
    about = {"label": f"probe:{spec.role}", "model": spec.model.name}
    about |= {"prompt_version": spec.prompt_version}
    figures = []
    for test, pairs in by_test.items():
        value, chances = fmean(v for v, _ in pairs), [c for _, c in pairs if c is not None]
        chance = fmean(chances) if chances else None
        figures.append(Figure(test, value, *wilson(value, len(pairs)), chance))
    identity = digest(about, by_test, [r.episode_id for _, r in episodes], length=8)
    save_evaluation(lake, about | {"evaluation_id": identity, "episodes": len(episodes)}, figures)
    ungripped = [
        recording.episode_id
        for (_, recording), results in zip(episodes, by_episode, strict=True)
        if results.get("success_has_grip") == (0, None)
    ]
    answered = {test: len(each) for test, each in by_test.items()}
    return ProbeReport(spec, figures, answered, ungripped)
