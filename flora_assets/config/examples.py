"""The settings for labels from examples, and a source's own names for its steps."""

import re
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, Discriminator, Field, Tag

from flora_assets.config.section import Section

NO_STEP = "none of these"


class Examples(Section):
    """Labeling a task's episodes [from a few that were marked](examples.md)."""

    enabled: bool = False
    """Label from examples, as `--from-examples` does. A server then gets only the unsure."""
    from_pilots: bool = False
    """Also take a pilot's labels by a model for examples."""
    encoder: str = Field("facebook/dinov2-small", min_length=1, max_length=1000)
    """The image encoder: its name on the Hugging Face Hub, or a folder."""


def plain(name: str) -> str:
    """Return a step's or a task's name without its letter case, spacing and punctuation."""
    return " ".join(re.findall(r"\w+", name.casefold()))


def _distinct_lines(names: tuple[str, ...]) -> tuple[str, ...]:
    keys = [plain(name) for name in (*names, NO_STEP)]
    if not all(keys) or len(set(keys)) < len(keys):
        raise ValueError(f'each step needs a name of its own, other than "{NO_STEP}"')
    return tuple(" ".join(name.split()) for name in names)


StepNames: TypeAlias = Annotated[
    tuple[Annotated[str, Field(max_length=200)], ...],
    Field(min_length=1, max_length=50),
    AfterValidator(_distinct_lines),
]
Steps: TypeAlias = Annotated[
    Annotated[StepNames | None, Tag("list")] | Annotated[dict[str, StepNames], Tag("table")],
    Discriminator(lambda given: "table" if isinstance(given, dict) else "list"),
]


def steps_of(steps: Steps, task: str | None) -> tuple[str, ...]:
    """Return the names that a source gives one task's steps, or none."""
    if not isinstance(steps, dict):
        return steps or ()
    return next((own for name, own in steps.items() if plain(name) == plain(task or "")), ())
