"""Reference labels, from files with the views' column names."""

import re
from collections import defaultdict
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from flora_assets.config.files import validate
from flora_assets.config.rows import read_rows
from flora_assets.config.schema import LabelName
from flora_assets.config.section import ANY_CASE
from flora_assets.errors import UsageError
from flora_assets.lake.table import Row

References = dict[str, list[Row]]
"""By episode."""


def _decimal_comma(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2},\d{3}", value):
        raise ValueError(f"the comma in {value} could be a decimal mark or not: use a point")
    return value.replace(",", ".") if isinstance(value, str) else value


def _listed(value: object) -> object:
    return re.split(r"[,;\s]+", value.strip("[] ")) if isinstance(value, str) else value


def _quality(value: object) -> object:
    names = {"failure": 1, "suboptimal": 2, "normal": 3}
    return names.get(value.lower(), _decimal_comma(value)) if isinstance(value, str) else value


Seconds: TypeAlias = Annotated[float, BeforeValidator(_decimal_comma), Field(ge=0)]


class _Reference(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    episode_id: str
    subset: str | None = None


class _Span(_Reference):
    start_s: Seconds
    end_s: Seconds

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> Self:
        if self.end_s <= self.start_s:
            raise ValueError("end_s must be after start_s")
        return self


class _Captioned(_Span):
    caption: str = Field(max_length=4000)


class _Graded(_Span):
    quality: Annotated[int, BeforeValidator(_quality), Field(ge=1, le=3)]


class _Outcome(_Reference):
    score: Annotated[int, BeforeValidator(_decimal_comma), Field(ge=1, le=5)] | None = None
    quality_label: Annotated[Literal["failure", "suboptimal", "successful"], ANY_CASE] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.score or self.quality_label):
            raise ValueError("expected a score from 1 to 5, or a quality_label")
        return self


class _Steps(_Reference):
    rubric: str | None = None
    step_scores: Annotated[list[Annotated[float, Field(ge=0, le=1)]], BeforeValidator(_listed)]


_SCHEMAS: dict[LabelName, type[_Reference]] = {
    "segments": _Span,
    "captions": _Captioned,
    "outcome": _Outcome,
    "dense": _Graded,
    "rubric": _Steps,
}


def read_references(uri: str, label: LabelName) -> References:
    references: References = defaultdict(list)
    seen: dict[object, str] = {}
    for where, cells in read_rows(uri, _SCHEMAS[label].model_fields):
        row = validate(cells, _SCHEMAS[label], where).model_dump()
        key = row["episode_id"], row.get("rubric")
        if label in ("outcome", "rubric") and seen.setdefault(key, where) != where:
            raise UsageError(f"{where}: {row['episode_id']} is also in {seen[key]}.")
        references[row["episode_id"]].append(row)
    if not references:
        raise UsageError(f"{uri} holds no references.")
    return {
        episode_id: sorted(rows, key=lambda row: (row.get("start_s", 0), repr(row)))
        for episode_id, rows in sorted(references.items())
    }
