"""The labelers, by label."""

from typing import Any

import numpy as np

from flora_assets.config.schema import LabelName
from flora_assets.labeling.captions import Captions, Segment
from flora_assets.labeling.dense import Dense
from flora_assets.labeling.labeler import Labeler
from flora_assets.labeling.outcome import Outcome
from flora_assets.labeling.rubric import Rubrics
from flora_assets.labeling.segments import Segments
from flora_assets.labeling.sheets import Sheets
from flora_assets.labeling.spec import LabelSpec
from flora_assets.video.clock import SECOND, Clock
from flora_assets.video.recording import Camera, Recording

AnyLabeler = Labeler[Any, Any]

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


def check_prompt(spec: LabelSpec) -> None:
    """Render the template for a made-up episode, so that a mistake in it costs no run."""
    if spec.step == "rubric":
        return
    clock = Clock(np.array([0]), 3 * SECOND)
    recording = Recording("", "A task.", clock, (Camera("", "main", "", 64, 64),), ())
    segments = {"": [Segment("", n * SECOND, (n + 1) * SECOND) for n in range(3)]}
    labeler = Captions(spec, segments) if spec.label == "captions" else labeler_for(spec)
    labeler.plan(recording)
