"""The labelers, by label."""

from typing import Any

import numpy as np

from flora_assets.config.schema import CameraRole, LabelName
from flora_assets.inference.request import Request
from flora_assets.labels.base import ModelLabel
from flora_assets.labels.captions import Captions, Segment
from flora_assets.labels.dense import Dense
from flora_assets.labels.outcome import Outcome
from flora_assets.labels.rubric import Rubrics
from flora_assets.labels.segments import Segments
from flora_assets.labels.sheets import Sheets
from flora_assets.labels.spec import LabelSpec
from flora_assets.video.clock import SECOND, Clock
from flora_assets.video.recording import Camera, Recording

AnyLabeler = ModelLabel[Any, Any]

_LABELERS: dict[LabelName, type[AnyLabeler]] = {
    "captions": Captions,
    "outcome": Outcome,
    "dense": Dense,
    "rubric": Rubrics,
}


def labeler_for(spec: LabelSpec) -> AnyLabeler:
    return segmenter_for(spec) if spec.label == "segments" else _LABELERS[spec.label](spec)


def segmenter_for(spec: LabelSpec) -> Segments:
    return Sheets(spec) if spec.options.get("strategy") == "sheets" else Segments(spec)


def example_requests(spec: LabelSpec, seconds: int = 3) -> list[Request]:
    """For three cameras and three actions. A mistake in the template shows here, before any run."""
    if spec.step == "rubric":
        return []
    clock = Clock(np.array([0, seconds * SECOND - 1]), seconds * SECOND)
    roles: tuple[CameraRole, ...] = ("main", "left_wrist", "right_wrist")
    cameras = tuple(Camera(role, role, role, 1280, 720) for role in roles)
    if spec.rubric:
        spec = spec.with_rubric(spec.rubric.model_copy(update={"task": "*"}))
    third = clock.duration // 3
    segments = {"": [Segment("", n * third, (n + 1) * third) for n in range(3)]}
    labeler = Captions(spec, segments) if spec.label == "captions" else labeler_for(spec)
    return [
        question.request for question in labeler.plan(Recording("", "A task.", clock, cameras, ()))
    ]
