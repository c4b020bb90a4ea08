"""The shape that all five labels share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from flora_assets.config.options import PromptOptions
from flora_assets.identity import digest
from flora_assets.inference.question import Failure, Question, Value
from flora_assets.inference.request import BadAnswerError, Sample
from flora_assets.labels.prompt import render_prompt
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.table import Row
from flora_assets.video.canvas import Canvas, mosaic, row
from flora_assets.video.recording import Recording
from flora_assets.video.render import FramePlan

Options = TypeVar("Options", bound=PromptOptions)
Item = TypeVar("Item")

NO_TASK = Failure("no_task", "a reward needs the episode's instruction: pass --task")


class ModelLabel(ABC, Generic[Options, Value]):
    options_type: type[Options]
    assembly: ClassVar[int] = 1
    """Raise it when parsing or assembly changes: labels are then rebuilt from stored answers."""

    def __init__(self, spec: LabelSpec) -> None:
        self.spec = spec
        self.options = self.options_type.model_validate(spec.options)

    @property
    def version(self) -> str:
        return digest(self.spec.label, self.spec.identity(), self.assembly, length=16)

    @abstractmethod
    def plan(self, recording: Recording) -> list[Question[Value]]: ...

    def follow_up(
        self, recording: Recording, results: Sequence[Value | Failure]
    ) -> list[Question[Value]]:
        """Questions that the planned ones' answers raise."""
        return []

    @abstractmethod
    def assemble(self, recording: Recording, results: Sequence[Value | Failure]) -> list[Row]:
        """Rows from the results of the plan, then of the follow-up."""

    def prompt(self, recording: Recording, **values: Any) -> tuple[str | FramePlan, ...]:
        return render_prompt(self.spec.label, self.spec.prompt, task=recording.task, **values)

    def frame_plan(
        self, canvas: Canvas, times: Sequence[int], shown: Sequence[int], *, of: int = 1
    ) -> FramePlan:
        """One of a request's `of` clips, thinned to its share of the model's frame budget."""
        budget = self.spec.model.max_frames
        count = min(len(times), max(2, budget // of // 2 * 2)) if budget else len(times)
        return FramePlan(canvas, spread(times, count), spread(shown, count))

    def pixels(self, wanted: int) -> int:
        return min(wanted, self.spec.model.max_pixels or wanted)

    def mosaic(self, recording: Recording, alone: int, tiled: int) -> Canvas:
        return mosaic(recording.cameras, self.pixels(tiled if recording.cameras[1:] else alone))

    def row(self, recording: Recording, view_pixels: int) -> Canvas:
        return row(recording.cameras, self.pixels(view_pixels * len(recording.cameras)))


def spread(items: Sequence[Item], count: int) -> tuple[Item, ...]:
    """`count` items, evenly spaced, the first and last among them."""
    return tuple(items[round(index)] for index in np.linspace(0, len(items) - 1, count))


def even(count: float, fewest: int, most: int) -> int:
    """Models take frames in pairs."""
    return max(fewest, min(most, int(count + 1e-9)) // 2 * 2)


def final_text(sample: Sample) -> str:
    """The answer proper: without thinking that the server left in, or a Markdown fence."""
    if not sample.finished:
        raise BadAnswerError("the answer was cut off")
    text = sample.text.rpartition("</think>")[2].strip()
    fenced = re.fullmatch(r"```\w*\n(.*)```", text, re.DOTALL)
    return fenced[1].strip() if fenced else text


def failed(failure: Failure, **columns: Any) -> Row:
    return asdict(failure) | columns


def closed_object(**properties: object) -> dict[str, Any]:
    """The JSON schema of an object with exactly these keys."""
    fields = {"properties": properties, "required": list(properties)}
    return {"type": "object", **fields, "additionalProperties": False}
