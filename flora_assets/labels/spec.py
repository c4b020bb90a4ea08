"""Everything that one label is made with. The lake stores it, and its hash is the version."""

from typing import Any

from pydantic import BaseModel, ConfigDict, field_serializer, field_validator

from flora_assets.config.schema import UNHASHED_MODEL_SETTINGS, Model, RoleName
from flora_assets.core.identity import digest
from flora_assets.labels.registry import LABELS


class LabelSpec(BaseModel):
    """A label with its model, options and prompt. Running it on a batch is one step."""

    model_config = ConfigDict(frozen=True)

    label: str
    model: Model
    """Has no name for a computed label."""
    options: dict[str, Any]
    """Those that differ from the label's `unhashed_options`."""
    prompt: str
    variant: dict[str, Any] | None = None
    """For a label that runs several times, such as once for each rubric: this run's definition."""

    larger: tuple["LabelSpec", ...] = ()
    """What it was before its server showed a lower limit. Answers to those stay in use."""

    @property
    def variant_name(self) -> str | None:
        """The variant's name, if it has a variant."""
        return self.variant["name"] if self.variant else None

    @property
    def step(self) -> str:
        """The label's name, followed by a colon and the variant's name if it has one."""
        return f"{self.label}:{self.variant_name}" if self.variant else self.label

    @property
    def role(self) -> RoleName | None:
        """The role of the model that answers. None for a computed label."""
        return None if self.has_only_examples else LABELS[self.label].made_by(self.options).role

    @property
    def has_only_examples(self) -> bool:
        """Whether it is labeled from examples, with no model for the unsure episodes."""
        return bool(self.examples) and not self.model.name

    @property
    def is_by_real_model(self) -> bool:
        """Whether a model answers for every episode, and not the tiny one."""
        return bool(self.is_runnable and self.role and not (self.examples or self.model.is_tiny))

    @property
    def examples(self) -> dict[str, Any] | None:
        """If examples come before the model: their `encoder`, `from_pilots` and `version`."""
        examples: dict[str, Any] | None = self.options.get("examples")
        return examples

    @property
    def is_runnable(self) -> bool:
        """False if the label is not installed, or if this spec is only the base for variants."""
        return self.label in LABELS and bool(self.variant or not LABELS[self.label].variant_column)

    @property
    def skips_idle(self) -> bool:
        """Whether its requests depend on the idle time that the scan found."""
        return bool(self.role and self.options.get("skip_idle"))

    @property
    def prompt_version(self) -> str:
        """A hash of the prompt template."""
        return digest(self.prompt, length=12)

    def provenance(self) -> dict[str, str]:
        """Return the columns that say which model and prompt made a row."""
        if not self.role:
            return {}
        return {"model": self.model.name, "prompt_version": self.prompt_version}

    def identity(self) -> dict[str, Any]:
        """Return what the version is a hash of. The keys are hashed too, so they cannot change."""
        return {
            "model": self.model.identity(),
            "prompt": self.prompt,
            "settings": self.options,
            "rubric": self.variant,
        }

    @classmethod
    def from_identity(cls, label: str, identity: dict[str, Any]) -> "LabelSpec":
        """Rebuild the spec that a completion records, without its server's address and prices."""
        return cls.model_validate(
            identity
            | {"label": label, "options": identity["settings"], "variant": identity["rubric"]}
        )

    def with_variant(self, variant: dict[str, Any]) -> "LabelSpec":
        """Return this spec for one variant of its label."""
        return self.model_copy(update={"variant": variant})

    # A stored model must mean the same after one of `Model`'s defaults has changed.
    @field_serializer("model")
    def _write_model(self, model: Model) -> dict[str, Any]:
        return model.model_dump(mode="json", exclude_defaults=True) | model.identity()

    @field_validator("model", mode="before")
    @classmethod
    def _read_model(cls, model: object) -> object:
        return UNHASHED_MODEL_SETTINGS | model if isinstance(model, dict) else model


def label_of(step: str) -> str:
    """Return the label that a step runs."""
    return step.partition(":")[0]


def with_parts(label: str) -> list[str]:
    """Return a label and those whose rows are shown as part of it."""
    return [name for name, each in LABELS.items() if label in (name, each.part_of)]
