"""All that one label is made with. The lake stores it, and its hash is the label's version."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from flora_assets.config.files import read_small_text
from flora_assets.config.rubric import Rubric, read_rubrics
from flora_assets.config.schema import LABELS, ROLE_OF, LabelName, Model, RoleName, Settings
from flora_assets.identity import digest

_PROMPTS = Path(__file__).parent / "prompts"


class LabelSpec(BaseModel):
    model_config = ConfigDict(frozen=True)

    label: LabelName
    model: Model
    options: dict[str, Any]
    """Only those off their default, so that a new option leaves old versions as they are."""
    prompt: str
    rubric: Rubric | None = None

    @property
    def step(self) -> str:
        return f"rubric:{self.rubric.name}" if self.rubric else self.label

    @property
    def role(self) -> RoleName:
        return ROLE_OF[self.label]

    @property
    def prompt_version(self) -> str:
        return digest(self.prompt, length=12)

    def identity(self) -> dict[str, Any]:
        return {
            "model": self.model.identity(),
            "prompt": self.prompt,
            "settings": self.options,
            "rubric": self.rubric.model_dump(exclude_defaults=True) if self.rubric else None,
        }

    def with_rubric(self, rubric: Rubric) -> "LabelSpec":
        return self.model_copy(update={"rubric": rubric})


def label_specs(settings: Settings) -> dict[str, LabelSpec]:
    """By step. The step `rubric` has no rubric of its own: it is the pattern for the others."""
    specs: dict[str, LabelSpec] = {}
    for label in LABELS:
        options, template = getattr(settings, label), str(label)
        if settings.segments.strategy == "sheets" and label == "segments":
            template = "sheets"
        if settings.segments.strategy == "sheets" and label == "captions":
            options = options.model_copy(update={"context_s": options.context_s or 2.0})
        specs[label] = LabelSpec(
            label=label,
            model=settings.model(ROLE_OF[label]),
            options=options.model_dump(mode="json", exclude={"prompt"}, exclude_defaults=True),
            prompt=read_small_text(Path(options.prompt or _PROMPTS / f"{template}.jinja")),
        )
    for rubric in read_rubrics(settings.rubrics):
        spec = specs["rubric"].with_rubric(rubric)
        specs[spec.step] = spec
    return specs
