"""Rewards for each frame, from an episode's outcome and dense quality. See docs/exports.md."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.views import connect
from flora_assets.curation.corrections import Corrections, by_revision
from flora_assets.export.step_progress import STEP_DESCRIPTIONS, EpisodeSteps, load_steps
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.signals.columns import Floats
from flora_assets.video.clock import SECOND, Integers, micros

DISCOUNT = 0.95
"""The default discount, per second."""
SUCCESS, PROGRESS, QUALITY = "flora.success", "flora.progress", "flora.quality"
DESCRIPTIONS = {
    SUCCESS: "1 if the episode did its task, and 0 if not.",
    QUALITY: "1 failure, 2 suboptimal, 3 normal.",
    PROGRESS: "From 0 to 1, by steps or else by quality. It stays 0 in an episode that failed.",
    "flora.reward": "1 on a success's last frame, less a penalty for poor quality.",
    "flora.return": "The discounted sum of the rewards from this frame to the episode's end.",
    "flora.advantage": "The return, less that of the task's other episodes at the same stage.",
}
_STAGES = np.linspace(0, 1, 33)
_PENALTY_PER_GRADE = 0.25

_EPISODES = """
    SELECT episode_id, dataset, task, revision, duration_s, score
    FROM (FROM episodes SEMI JOIN wanted USING (episode_id))
    LEFT JOIN (SELECT episode_id, score FROM outcome_rewards) USING (episode_id)
"""
_RUNS = """
    SELECT episode_id, start_s, end_s, quality, progress_start, progress_end
    FROM dense_rewards SEMI JOIN wanted USING (episode_id) ORDER BY episode_id, start_s
"""


@dataclass(frozen=True)
class _Episode:
    task: str | None
    start_s: float
    end_s: float
    success: float
    runs: list[Row]


@dataclass(frozen=True)
class Rewards:
    """The rewards of some episodes, with reviewers' corrections applied. NaN is unknown."""

    discount: float
    _episodes: dict[str, _Episode]
    _totals: dict[str | None, Floats]
    """By task: at each stage, the sum of the known returns, and their number."""
    _steps: dict[str, EpisodeSteps]

    @classmethod
    def load(
        cls,
        lake: Lake,
        episode_ids: Iterable[str],
        discount: float = DISCOUNT,
        trimmed: Mapping[str, Row] | None = None,
    ) -> Self:
        """Read these episodes' labels. They are the ones that advantages compare.

        `trimmed` has the `start_s` and `end_s` of those that are used only in part.
        """
        views, datasets = connect(lake), load_datasets(lake)
        wanted = pl.DataFrame({"episode_id": list(episode_ids)}, [("episode_id", pl.String)])
        views.register("wanted", wanted)
        runs = views.sql(_RUNS).pl().rows_by_key("episode_id", named=True)
        corrections = by_revision(lake.read(REVIEWS))
        rewards = cls(discount, {}, {}, load_steps(views, datasets))
        for row in views.sql(_EPISODES).pl().iter_rows(named=True):
            reviews = corrections.get(row["revision"], Corrections())
            score, limits = reviews.outcome([row])[0]["score"], datasets[row["dataset"]].checks
            whole = {"start_s": 0, "end_s": row["duration_s"]}
            span = (trimmed or {}).get(row["episode_id"], whole)
            own_runs = reviews.runs(runs.get(row["episode_id"], []), row["duration_s"])
            if row["episode_id"] in (trimmed or {}):
                own_runs = _with_progress_within(own_runs, span, row["duration_s"])
            success = np.nan if score is None else float(score >= limits.success_score)
            episode = _Episode(row["task"], span["start_s"], span["end_s"], success, own_runs)
            rewards._episodes[row["episode_id"]] = episode
            known = rewards._known_returns(episode)
            rewards._totals[episode.task] = rewards._totals.get(episode.task, 0) + known
        return rewards

    @property
    def unknown_outcomes(self) -> int:
        """The number of episodes whose success is unknown."""
        return sum(np.isnan(episode.success) for episode in self._episodes.values())

    @property
    def can_weight(self) -> bool:
        """Whether any frames are known to be worse than others."""
        return any(each.runs or each.success == 0 for each in self._episodes.values())

    @property
    def descriptions(self) -> dict[str, str]:
        """What each column of `by_frame` holds. Those about steps are there if any episode has."""
        return DESCRIPTIONS | (STEP_DESCRIPTIONS if self._steps else {})

    @property
    def step_names(self) -> dict[str, tuple[str, ...]]:
        """The steps that `flora.step` counts, by task."""
        return {self._episodes[id_].task or "": own.names for id_, own in self._steps.items()}

    def mistakes(self, episode_id: str) -> list[Row]:
        """Return an episode's runs of failure and of suboptimal work."""
        return [run for run in self._episodes[episode_id].runs if run["quality"] in (1, 2)]

    def by_frame(self, episode_id: str, times: Integers) -> dict[str, Floats]:
        """Return each of `descriptions` at the times of all the frames that an episode keeps."""
        episode = self._episodes[episode_id]
        quality, progress = _dense(episode, times)
        reward, returns = self._rewards_and_returns(episode, quality)
        total, others = self._totals[episode.task] - self._known_returns(episode)
        baseline = np.divide(total, others, out=np.full(len(total), np.nan), where=others > 0.5)
        advantage = returns - np.interp(np.linspace(0, 1, len(times)), _STAGES, baseline)
        step, within, progress = *np.full((2, len(times)), np.nan), progress * episode.success
        if episode_id in self._steps:
            step, within, progress = self._steps[episode_id].at(times / SECOND)
        progress = np.zeros(len(times)) if episode.success == 0 else progress
        success = np.full(len(times), episode.success)
        values = success, quality, progress, reward, returns, advantage, step, within
        return dict(zip(self.descriptions, values, strict=False))

    def _rewards_and_returns(self, episode: _Episode, quality: Floats) -> tuple[Floats, Floats]:
        from scipy.signal import lfilter

        frames = len(quality)
        reward = (quality - 3) * _PENALTY_PER_GRADE / frames if episode.runs else np.zeros(frames)
        reward[-1] += episode.success
        per_frame = self.discount ** ((episode.end_s - episode.start_s) / frames)
        return reward, lfilter([1], [1, -per_frame], reward[::-1])[::-1]

    def _known_returns(self, episode: _Episode) -> Floats:
        """Return an episode's return at each stage, or 0 if unknown, and whether it is known."""
        steps = len(_STAGES) * 8
        times = (np.linspace(episode.start_s, episode.end_s, steps, False) * SECOND).astype(int)
        _, returns = self._rewards_and_returns(episode, _dense(episode, times)[0])
        at_stages = np.interp(_STAGES, np.linspace(0, 1, steps), returns)
        return np.array([np.nan_to_num(at_stages), np.isfinite(at_stages)])


def _with_progress_within(runs: list[Row], span: Row, duration_s: float) -> list[Row]:
    """Count progress from a span's start, and over its length in place of the episode's."""
    known = [run for run in runs if run["quality"] is not None]
    if not known:
        return runs
    times = [run[key] for run in known for key in ("start_s", "end_s")]
    keys = "progress_start", "progress_end"
    before = np.interp(span["start_s"], times, [run[key] for run in known for key in keys])
    scale = duration_s / (span["end_s"] - span["start_s"])
    return [run | {key: (run[key] - before) * scale for key in keys} for run in known]


def _dense(episode: _Episode, times: Integers) -> Floats:
    """Return the quality and the progress at each time."""
    values = np.full((2, len(times)), np.nan)
    for run in (run for run in episode.runs if run["quality"] is not None):
        span = [run["start_s"], run["end_s"]]
        inside = slice(*times.searchsorted([micros(edge) for edge in span]))
        values[0, inside] = run["quality"]
        progress = [run["progress_start"], run["progress_end"]]
        values[1, inside] = np.interp(times[inside] / SECOND, span, progress).clip(0, 1)
    return values
