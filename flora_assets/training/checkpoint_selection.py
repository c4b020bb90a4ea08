"""Choosing a checkpoint by its validation scores."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from pydantic import BaseModel

from flora_assets.config.schema import RoleName
from flora_assets.training.samples import TrainingExample

_SEGMENTER_MAY_LOSE = 0.02


class Scores(BaseModel):
    step: int
    """0 is the model that training started from."""
    loss: float
    reward: float | None
    groups: dict[str, float]
    """Each embodiment's and dataset's mean reward or, where there is none, less its loss."""

    def by_embodiment(self) -> dict[str, float]:
        return {name: v for name, v in self.groups.items() if name.startswith("embodiment:")}


def summarise(
    step: int,
    samples: Sequence[TrainingExample],
    losses: Sequence[tuple[float, int]],
    rewards: Sequence[float | None] | None,
) -> Scores:
    """`losses` are each sample's sum and count over its answer's tokens."""
    groups = defaultdict(list)
    values = rewards or [-total / count for total, count in losses]
    for sample, value in zip(samples, values, strict=True):
        if value is not None:
            groups[f"embodiment:{sample.embodiment or 'unknown'}"].append(value)
            groups[f"dataset:{sample.dataset}"].append(value)
    known = [reward for reward in rewards or () if reward is not None]
    return Scores(
        step=step,
        loss=sum(total for total, _ in losses) / sum(count for _, count in losses),
        reward=fmean(known) if known else None,
        groups={name: fmean(each) for name, each in sorted(groups.items())},
    )


def choose(role: RoleName, start: Scores, checkpoints: Sequence[Scores]) -> Scores:
    """The start, if no checkpoint is both allowed and better."""

    def is_allowed(scores: Scores) -> bool:
        guarded = {"segmenter": start.groups, "captioner": start.by_embodiment()}.get(role, {})
        slack = _SEGMENTER_MAY_LOSE * (role == "segmenter") + 1e-9
        return all(scores.groups.get(name, 0) >= was - slack for name, was in guarded.items())

    def merit(scores: Scores) -> tuple[float, float]:
        if role == "captioner":
            return fmean(scores.by_embodiment().values()), -scores.loss
        return scores.reward or 0, -scores.loss

    return max([start, *filter(is_allowed, checkpoints)], key=merit)
