"""Deciding whether a dataset is labeled from examples, and which labels are then left out."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from flora_assets.catalog.datasets import Dataset
from flora_assets.config.schema import Model, Settings, Source
from flora_assets.core.identity import digest
from flora_assets.curation.examples import Task, find_examples
from flora_assets.labels.examples.label import TEACHABLE
from flora_assets.labels.examples.teacher import Example, lacking
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.store import Lake


@dataclass(frozen=True)
class ExamplePlan:
    """The specs to label with, once examples have been put before the models, or in their place."""

    specs: dict[str, LabelSpec]
    skipped: dict[str, str]
    """By label, why it cannot be written."""
    uses_examples: bool = False

    @classmethod
    def of(
        cls,
        lake: Lake,
        earlier: Dataset | None,
        settings: Settings,
        specs: dict[str, LabelSpec],
        source: Source,
        new_tasks: Iterable[str | None] = (),
    ) -> Self:
        """Examples are used if asked for, if they were before, or if there is no real model."""
        before = {s: earlier.specs[s] for s in earlier.steps} if earlier else {}
        taught = {step: spec for step, spec in before.items() if spec.examples}
        lacks_model = settings.has_no_model and not any(s.is_by_real_model for s in specs.values())
        is_asked = settings.examples.enabled or settings.examples.from_pilots
        if not (is_asked or lacks_model or (taught and settings.default_model)):
            return cls(specs, {})
        given = settings.examples.model_dump(exclude={"enabled"}, exclude_unset=True)
        options = settings.examples.model_dump(exclude={"enabled"})
        options |= next((spec.examples or {} for spec in taught.values()), {}) | given
        name, from_pilots = str(source.name), options["from_pilots"]
        found = find_examples(
            lake, name, source.steps, from_pilots=from_pilots, new_tasks=new_tasks
        )
        skipped = {
            spec.label: "examples cannot teach it"
            for spec in specs.values()
            if spec.label in LABELS and spec.role and spec.label not in TEACHABLE
        }
        specs = dict(specs)
        for label in TEACHABLE:
            teacher = "outcome" if label == "outcome" else "segments"
            if (lack := _lack(teacher, found)) and label not in taught:
                skipped[label] = lack
            own = {"examples": options | {"version": _version(teacher, found)}}
            spec = specs[label]
            if spec.role and (
                not settings.default_model or (label in taught and taught[label].role)
            ):
                specs[label] = spec.model_copy(update={"options": spec.options | own})
            elif spec.role or is_asked:
                specs[label] = LabelSpec(label=label, model=Model(), options=own, prompt="")
            else:  # Actions that are cut from the grips need neither.
                skipped.pop(label, None)
        return cls(specs, skipped, uses_examples=True)

    def without_skipped(self, labels: Collection[str]) -> list[str]:
        """Return those of these labels that can be written. They must follow their inputs."""
        left: list[str] = []
        for label in labels:
            if label not in self.skipped and set(LABELS[label].reads) <= set(left):
                left.append(label)
        return left


def _lack(label: str, found: Mapping[Task, list[Example]]) -> str | None:
    """Return what the best-marked task lacks, unless some task has enough."""
    lacks = [lacking(label, own) for own in sorted(found.values(), key=len) or [[]]]
    return f"{'its best task' if lacks[1:] else 'it'} has {lacks[-1]}" if all(lacks) else None


def _version(label: str, found: Mapping[Task, list[Example]]) -> str:
    taught = [
        (repr(task), each.revision, each.steps if label == "segments" else each.score)
        for task, own in found.items()
        for each in own
    ]
    return digest(sorted(map(repr, taught)), length=16)
