"""Reading a file of labels, to import them or to use them as references."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated, Literal, Self, TypeAlias, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from flora_assets.config.files import validate
from flora_assets.config.rows import Line, read_rows
from flora_assets.config.section import ANY_CASE
from flora_assets.errors import UsageError
from flora_assets.lake.table import Row

References = dict[str, list[Row]]
"""The reference rows, by episode id."""
EPISODE_COLUMNS = ("episode_id", "episode", "episode_index", "episode_name")


def _decimal_comma(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2},\d{3}", value):
        raise ValueError(f"the comma in {value} could be a decimal mark or not: use a point")
    return value.replace(",", ".") if isinstance(value, str) else value


def _seconds(value: object) -> object:
    clock = r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)"
    if not (parts := isinstance(value, str) and re.fullmatch(clock, value)):
        return _decimal_comma(value)
    hours, minutes, seconds = parts.groups("0")
    return 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))


def _share(value: object) -> object:
    if isinstance(value, str) and (percent := re.fullmatch(r"(\d+(?:[.,]\d+)?) ?%", value)):
        return float(percent[1].replace(",", ".")) / 100
    return _decimal_comma(value)


def _success(value: object) -> object:
    words = {r"1[.,]0+|succe(ss|ssful|eded)|pass(ed)?": True, r"0[.,]0+|fail(ed|ure)?": False}
    return next(
        (is_so for each, is_so in words.items() if re.fullmatch(each, str(value).lower())), value
    )


def _split_list(value: object) -> object:
    return re.split(r"[,;\s]+", value.strip("[] ")) if isinstance(value, str) else value


def _quality(value: object) -> object:
    names = {"failure": 1, "suboptimal": 2, "normal": 3}
    return names.get(value.lower(), _decimal_comma(value)) if isinstance(value, str) else value


Seconds: TypeAlias = Annotated[float, BeforeValidator(_seconds), Field(ge=0)]
Share: TypeAlias = Annotated[float, BeforeValidator(_share), Field(ge=0, le=1)]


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
    rationale: str | None = None


class _Outcome(_Reference):
    score: Annotated[int, BeforeValidator(_decimal_comma), Field(ge=1, le=5)] | None = None
    quality_label: Annotated[Literal["failure", "suboptimal", "successful"], ANY_CASE] | None = None
    success: Annotated[bool, BeforeValidator(_success)] | None = None
    completion: Share | None = None
    rationale: str | None = None

    @model_validator(mode="after")
    def _require_a_result(self) -> Self:
        done = self.success if self.completion is None else self.completion
        if self.score is None and done is not None:
            self.score = 1 + round(4 * done)
        if not (self.score or self.quality_label):
            raise ValueError("expected a score from 1 to 5, success, completion or quality_label")
        return self


class _Steps(_Reference):
    rubric: str | None = None
    step_scores: Annotated[list[Share], BeforeValidator(_split_list)]


class _Answer(_Reference):
    question: str
    segment_id: str | None = None
    value: Annotated[str, BeforeValidator(str)]


_SCHEMAS: dict[str, type[_Reference]] = {
    "segments": _Span,
    "captions": _Captioned,
    "outcome": _Outcome,
    "dense": _Graded,
    "rubric": _Steps,
    "answers": _Answer,
}


_IDENTIFYING_COLUMNS: dict[str, set[str]] = {
    "outcome": {"score", "quality_label", "success", "completion"},
    "dense": {"quality"},
    "rubric": {"step_scores"},
}
_EXPECTED = "expected start_s and end_s, score, success, step_scores, or question and value"


_OTHER_NAMES = {"subtask": "caption", "outcome": "success"}
_LIKE_CAPTION = {"label", "action", "step", "name", "text", "annotation"}


@dataclass(frozen=True)
class LabelFile:
    """What a file says."""

    by_label: dict[str, References]
    """`segments` has every action, and `captions` those with a caption."""
    actions: References
    """Every action, with its caption if it has one."""
    notes: list[str]


def read_labels(uri: str) -> LabelFile:
    """Read and validate a file of any labels. A row's columns decide which labels it is for."""
    by_label: dict[str, list[Line]] = defaultdict(list)
    lines = read_rows(uri, EPISODE_COLUMNS)
    filled = {name for _, cells in lines for name in cells}
    id_column = next((name for name in EPISODE_COLUMNS if name in filled), "")
    used = {
        "",
        "dataset",
        *EPISODE_COLUMNS,
        *(o for o, n in _OTHER_NAMES.items() if n not in filled),
    }
    for where, cells in lines:
        if id_column in cells:
            cells["episode_id"] = in_dataset(cells[id_column], cells.get("dataset"))
        cells |= {name: cells[o] for o, name in _OTHER_NAMES.items() if o in cells and o in used}
        if "outcome" in used and re.fullmatch(r"[\d.,]+", str(cells.get("outcome"))):
            raise UsageError(f"{where}: outcome is a number. Call that column score or success.")
        for label in _labels_in(where, cells):
            by_label[label].append((where, cells))
            used |= _SCHEMAS[label].model_fields.keys()
    unused = ", ".join(sorted(filled - used))
    if not by_label:
        raise UsageError(f"{uri} holds no labels: {_EXPECTED}. Its columns: {unused or 'none'}.")
    if "segments" in by_label and "captions" not in by_label and (odd := _LIKE_CAPTION & filled):
        raise UsageError(
            f"{uri}: if {min(odd)} is the caption, call it that. If not, leave it out."
        )
    found = {label: _parse(lines, label) for label, lines in by_label.items()}
    actions = _parse(
        [line for line in by_label["segments"] if "caption" not in line[1]], "segments"
    )
    for episode_id, rows in found.get("captions", {}).items():
        actions.setdefault(episode_id, []).extend(rows)
    return LabelFile(found, actions, [f"Not used, in {uri}: {unused}."] if unused else [])


def _labels_in(where: str, cells: Row) -> list[str]:
    labels = [label for label, columns in _IDENTIFYING_COLUMNS.items() if columns & cells.keys()]
    if "caption" in cells:
        labels += ["segments", "captions"]
    elif {"start_s", "end_s"} & cells.keys() and "quality" not in cells:
        labels.append("segments")
    if {"question", "value"} <= cells.keys():
        labels.append("answers")
    if not labels and cells.keys() & {"value", "rationale"}:
        raise UsageError(f"{where}: {_EXPECTED}.")
    return labels


def settled_score(row: Row, success_score: int) -> int | None:
    """Return an outcome's score, or the nearest that agrees with its `success` if it has one."""
    if row["success"] is None:
        return cast(int | None, row["score"])
    lowest, highest = (success_score, 5) if row["success"] else (1, success_score - 1)
    return max(lowest, min(int(row["score"]), highest))


def in_dataset(name: object, dataset: object) -> str:
    """Return an episode's id or key as text, under the dataset that its row names, if any."""
    text = str(int(name) if isinstance(name, float) and name.is_integer() else name)
    return text if dataset is None or text.startswith(f"{dataset}/") else f"{dataset}/{text}"


def _parse(lines: list[Line], label: str) -> References:
    references: References = defaultdict(list)
    seen: dict[object, str] = {}
    for where, cells in lines:
        row = validate(cells, _SCHEMAS[label], where).model_dump()
        key = row["episode_id"], row.get("rubric")
        if label in ("outcome", "rubric") and seen.setdefault(key, where) != where:
            if row in references[row["episode_id"]]:
                continue  # A sheet with a row for each action repeats its episode's outcome.
            raise UsageError(
                f"{where}: {row['episode_id']} is also in {seen[key]}, with another {label}."
            )
        references[row["episode_id"]].append(row)
    return {
        episode_id: sorted(rows, key=lambda row: (row.get("start_s", 0), repr(row)))
        for episode_id, rows in sorted(references.items())
    }


def check_times(episode_id: str, duration_s: float, rows: list[Row]) -> None:
    """Raise if a reference starts well after the video ends, as when times are frame numbers."""
    if (latest := max((row.get("start_s", 0) for row in rows), default=0)) >= duration_s + 1:
        raise UsageError(
            f"A label of the episode {episode_id} starts at {latest:g} s, and its video lasts "
            f"{duration_s:g} s. Times are seconds, not frames."
        )
