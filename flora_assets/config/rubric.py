"""A rubric: the steps of a task, and the points each may earn."""

import math
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from flora_assets.config.files import read_document
from flora_assets.config.section import Section
from flora_assets.core.limits import MAX_RUBRIC_STEPS
from flora_assets.errors import UsageError


class Grade(Section):
    """One way in which a step can turn out, and the points that it earns."""

    label: str = Field(min_length=1)
    points: float = Field(ge=0, le=1)


class Step(Section):
    """One step of a task, with its possible grades."""

    action: str = Field(min_length=1)
    grading: tuple[Grade, ...] = Field(min_length=1)


class Rubric(Section):
    """A task's graded steps. Their highest points add up to 1."""

    name: str = Field(min_length=1, max_length=200)
    task: str = "*"
    steps: tuple[Step, ...] = Field(min_length=1, max_length=MAX_RUBRIC_STEPS)

    @model_validator(mode="after")
    def _maxima_add_up_to_one(self) -> Self:
        total = sum(max(grade.points for grade in step.grading) for step in self.steps)
        if not math.isclose(total, 1, abs_tol=1e-6):
            raise ValueError(f"the steps' highest points add up to {total:g}, not 1")
        return self

    def to_variant(self) -> dict[str, Any]:
        """Return the rubric as a label spec stores and hashes it."""
        return self.model_dump(mode="json", exclude={"task"} if self.task == "*" else None)

    def applies_to(self, task: str) -> bool:
        """Return whether a task matches the rubric's `task` pattern, ignoring case."""
        return fnmatchcase(task.casefold(), self.task.casefold())


def read_rubrics(paths: tuple[str, ...]) -> list[Rubric]:
    """Read rubric files. Two different rubrics may not share a name."""
    rubrics: dict[str, Rubric] = {}
    for path in paths:
        rubric = read_document(Path(path), Rubric)
        if rubrics.setdefault(rubric.name, rubric) != rubric:
            raise UsageError(f"{path}: another rubric is also named {rubric.name!r}; rename one.")
    return list(rubrics.values())
