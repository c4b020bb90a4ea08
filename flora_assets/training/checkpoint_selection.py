"""Choosing a checkpoint by its validation scores."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from pydantic import BaseModel

from flora_assets.config.schema import RoleName
from flora_assets.training.samples import TrainingExample

_MAX_SEGMENTER_REGRESSION = 0.02


class CheckpointScores(BaseModel):
    """A checkpoint's scores on the validation set."""

    step: int
    """The training step. 0 is the model that training started from."""
    loss: float
    reward: float | None
    groups: dict[str, float]
    """The mean reward per embodiment and per dataset, or without rewards the negative loss."""

    def by_embodiment(self) -> dict[str, float]:
        """Return the groups that are embodiments."""
        return {name: v for name, v in self.groups.items() if name.startswith("embodiment:")}


def summarize(
    step: int,
    samples: Sequence[TrainingExample],
    losses: Sequence[tuple[float, int]],
    rewards: Sequence[float | None] | None,
) -> CheckpointScores:
    """Aggregate per-sample results. Each of `losses` is a sample's summed loss and token count."""
    groups = defaultdict(list)
    values = rewards or [-total / count for total, count in losses]
    for sample, value in zip(samples, values, strict=True):
        if value is not None:
            groups[f"embodiment:{sample.embodiment or 'unknown'}"].append(value)
            groups[f"dataset:{sample.dataset}"].append(value)
    known = [reward for reward in rewards or () if reward is not None]
    return CheckpointScores(
        step=step,
        loss=sum(total for total, _ in losses) / sum(count for _, count in losses),
        reward=fmean(known) if known else None,
        groups={name: fmean(each) for name, each in sorted(groups.items())},
    )


def choose(
    role: RoleName, start: CheckpointScores, checkpoints: Sequence[CheckpointScores]
) -> CheckpointScores:
    """Return the best checkpoint that does not regress on a guarded group, or else `start`."""

    def is_allowed(scores: CheckpointScores) -> bool:
        guarded = {"segmenter": start.groups, "captioner": start.by_embodiment()}.get(role, {})
        tolerance = (_MAX_SEGMENTER_REGRESSION if role == "segmenter" else 0) + 1e-9
        return all(
            scores.groups.get(name, 0) >= before - tolerance for name, before in guarded.items()
        )

    def rank_key(scores: CheckpointScores) -> tuple[float, float]:
        if role == "captioner":
            return fmean(scores.by_embodiment().values()), -scores.loss
        return scores.reward or 0, -scores.loss

    return max([start, *filter(is_allowed, checkpoints)], key=rank_key)
