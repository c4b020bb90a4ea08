"""The labels that Flora knows, built in or from other packages."""

from typing import TYPE_CHECKING, Any

from flora_assets.core.registry import Registry

if TYPE_CHECKING:
    from flora_assets.labels.base import Label

LABELS: "Registry[type[Label[Any]]]" = Registry(
    "flora.labels",
    {
        "segments": "flora_assets.labels.segments:Segments",
        "captions": "flora_assets.labels.captions:Captions",
        "outcome": "flora_assets.labels.outcome:Outcome",
        "dense": "flora_assets.labels.dense:Dense",
        "rubric": "flora_assets.labels.rubric:Rubrics",
        "answers": "flora_assets.labels.answers:Answers",
        "action_answers": "flora_assets.labels.answers:ActionAnswers",
        "grips": "flora_assets.labels.grips:Grips",
        "motion": "flora_assets.labels.motion:Motion",
    },
)
