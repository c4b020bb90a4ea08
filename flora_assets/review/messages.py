"""The edits that the page sends."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, TypeAdapter, field_validator

from flora_assets.labels.captions import MAX_CHARACTERS

Id = Annotated[str, Field(pattern=r"^[0-9a-f]{1,40}$")]


class Edit(BaseModel):
    """One change that a reviewer made on the episode page."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    state: str = ""
    """For an edit that is sent alone: the episode's `state` when the page read it."""
    change: Literal[
        "accept", "caption", "boundary", "split", "merge", "add", "delete", "quality", "outcome",
        "grade", "answer", "take", "undo", "redo",
    ]  # fmt: skip
    edit_id: Id | None = None
    segment_ids: list[str] = Field(default_factory=list)
    """The actions to change. Leave it empty to accept the episode, or take all new actions."""
    new_ids: list[Id] = Field(default_factory=list)
    """Ids for the actions that it makes, so that later edits can name them before it is saved."""
    target: Id | None = None
    """The edit to undo or redo. By default, an undo is of the last."""
    start_s: float = 0
    """The start of the interval or, for a split, the time to split at."""
    end_s: float = 0
    caption: str = Field("", max_length=MAX_CHARACTERS)
    quality: Literal[1, 2, 3] | None = None
    score: Literal[1, 2, 3, 4, 5] | None = None
    name: str = ""
    """The rubric or the question."""
    step: int = Field(0, ge=0)
    points: float | None = None
    value: str = Field("", max_length=MAX_CHARACTERS)

    @field_validator("caption", "value")
    @classmethod
    def _one_line(cls, text: str) -> str:
        return " ".join(text.split())


class Edits(BaseModel):
    """The edits that a reviewer has made since the page last saved."""

    model_config = ConfigDict(extra="forbid")

    state: str
    reviewer: str | None = None
    """The name that the page shows."""
    queue: str | None = Field(None, max_length=20)
    edits: list[Edit] = Field(max_length=100)


SENT: TypeAdapter[Edit | Edits] = TypeAdapter(
    Annotated[
        Annotated[Edit, Tag("edit")] | Annotated[Edits, Tag("list")],
        Discriminator(
            lambda sent: "list" if isinstance(sent, dict) and "edits" in sent else "edit"
        ),
    ]
)
"""Reads a request, which holds one edit or a list."""
