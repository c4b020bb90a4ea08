"""Labels that a vision-language model writes: plan questions, then assemble the answers."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, cast

import numpy as np
from pydantic import Field

from flora_assets.config.files import read_small_text
from flora_assets.config.schema import CameraRole, RoleName
from flora_assets.config.section import Section
from flora_assets.inference.question import Failure, Question, Value
from flora_assets.inference.request import Request
from flora_assets.labels.base import HELD, Inputs, Label, failed
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.table import Row
from flora_assets.video.canvas import Canvas, mosaic, row
from flora_assets.video.clock import SECOND, Clock
from flora_assets.video.frame_plan import FramePlan, even_count, evenly_spaced
from flora_assets.video.recording import Camera, Recording

PROMPTS = Path(__file__).parent / "prompts"


class PromptOptions(Section):
    """The options that every model label has."""

    prompt: str | None = None
    """A Jinja file to use in place of the shipped prompt."""
    max_tokens: int = Field(512, ge=8, le=65536)
    """The longest answer, in tokens."""


Options = TypeVar("Options", bound=PromptOptions)


class ModelLabel(Label[Options], Generic[Options, Value]):
    """A label made of a model's answers. `Value` is what one answer is parsed into.

    Flora decodes the frames, calls the model, retries bad answers and stores every answer.
    """

    options_type: type[Options] = cast(Any, PromptOptions)
    role: ClassVar[RoleName] = "rewarder"
    template: ClassVar[str | Path]
    """The default prompt: Jinja text, or the path of a file that holds it."""
    typical_answer_tokens: ClassVar[int] = 20
    """How long an answer usually is, for estimates."""

    @abstractmethod
    def plan(self, recording: Recording) -> list[Question[Value]]:
        """Return the questions to ask about one episode."""

    def follow_up(
        self, recording: Recording, results: Sequence[Value | Failure]
    ) -> list[Question[Value]]:
        """Return further questions, given the results of the planned ones."""
        return []

    def assemble(self, recording: Recording, results: Sequence[Value | Failure]) -> list[Row]:
        """Turn the results of the plan, followed by those of the follow-up, into rows.

        By default each parsed answer is a row. With `per = "action"`, plan one for each action.
        """
        rows = [failed(r) if isinstance(r, Failure) else cast(Row, r) for r in results]
        if self.per != "action":
            return rows
        pairs = zip(self.actions(recording), rows, strict=True)
        return [{"segment_id": action["segment_id"]} | row for action, row in pairs]

    def questions(self, recording: Recording) -> list[Question[Value]]:
        """Return the plan, or nothing for an episode that cannot or need not be asked about."""
        is_taught = recording.episode_id in self.inputs.taught
        return [] if is_taught or self.skip_reason(recording) else self.plan(recording)

    def rows(self, recording: Recording, results: Sequence[Value | Failure]) -> list[Row]:
        """Return one episode's finished rows, or rows that say why there are none."""
        if (taught := self.inputs.taught.get(recording.episode_id)) is not None:
            return self.with_provenance(recording, taught)
        held = (each for each in results if isinstance(each, Failure) and each.status == HELD)
        if failure := self.skip_reason(recording) or next(held, None):
            return self.with_provenance(recording, self.failure_rows(recording, failure))
        return self.with_provenance(recording, self.assemble(recording, results))

    @classmethod
    def read_prompt(cls, options: Options) -> str:
        """Return the text of the user's template, or else of the default one."""
        template = Path(options.prompt) if options.prompt else cls.template
        return read_small_text(template) if isinstance(template, Path) else template

    def prompt(self, recording: Recording, **values: Any) -> tuple[str | FramePlan, ...]:
        """Render the template with `task` and these values. A `FramePlan` prints as its frames."""
        from flora_assets.labels.prompt import render_prompt  # `flora sql` does not need Jinja.

        return render_prompt(self.name, self.spec.prompt, task=recording.task, **values)

    def whole_episode(
        self, recording: Recording, frames: int = 16, view_pixels: int = 100_000, hz: float = 10
    ) -> FramePlan:
        """Plan up to `frames` evenly spaced frames, first to last, with cameras side by side."""
        times = even_times(recording.clock, hz, frames)
        return self.frame_plan(self.row(recording, view_pixels), times, times)

    def frame_plan(
        self, canvas: Canvas, times: Sequence[int], shown: Sequence[int], *, of: int = 1
    ) -> FramePlan:
        """Plan one of a request's `of` blocks of frames, within its share of `max_frames`."""
        budget = self.spec.model.max_frames
        count = min(len(times), max(2, budget // of // 2 * 2)) if budget else len(times)
        return FramePlan(canvas, evenly_spaced(times, count), evenly_spaced(shown, count))

    def pixels(self, wanted: int) -> int:
        """Return a frame's size in pixels, within the model's `max_pixels`."""
        return min(wanted, self.spec.model.max_pixels or wanted)

    def mosaic(self, recording: Recording, alone: int, tiled: int) -> Canvas:
        """Lay out the main camera above the others, in `alone` or `tiled` pixels."""
        return mosaic(recording.cameras, self.pixels(tiled if recording.cameras[1:] else alone))

    def row(self, recording: Recording, view_pixels: int) -> Canvas:
        """Lay out the cameras side by side, in `view_pixels` each."""
        return row(recording.cameras, self.pixels(view_pixels * len(recording.cameras)))

    def planned_windows(self, recording: Recording) -> list[tuple[int, int, int, int, int]]:
        """For the `windows` table: each window's origin, start, end, core start and core end."""
        return []

    def answer_tokens(self, request: Request) -> int:
        """Estimate how many tokens one answer to this request takes, without any thinking."""
        return self.typical_answer_tokens

    def example_spec(self) -> LabelSpec:
        """Return its spec, changed if need be so that it applies to any task."""
        return self.spec

    def example_requests(self, seconds: int = 12) -> list[Request]:
        """Plan a made-up episode with three cameras. A mistake in the template shows up here."""
        clock = Clock(np.array([0, seconds * SECOND - 1]), seconds * SECOND)
        roles: tuple[CameraRole, ...] = ("main", "left_wrist", "right_wrist")
        cameras = tuple(Camera(role, role, role, 1280, 720) for role in roles)
        recording = Recording("", "A task.", clock, cameras, ())
        rows = {name: example_input(name, recording) for name in self.reads}
        if not all(rows.values()):
            return []
        label = type(self)(self.example_spec(), Inputs.of(rows))
        return [question.request for question in label.plan(recording)]

    def _hashed(self) -> list[object]:
        """Return the answer formats, so that an edited schema or regex gives a new version."""
        formats = (request.answer_format for request in self.example_requests())
        return [part for answer_format in formats for part in answer_format.identity]


def example_input(label: str, recording: Recording) -> list[Row]:
    """Return a label's example rows as another label would read them."""
    shared = {"episode_id": recording.episode_id, "status": "ok"}
    return [shared | row for row in LABELS[label].example_rows(recording)]


def even_times(clock: Clock, hz: float, max_frames: int) -> list[int]:
    """Return evenly spaced times from an episode's first frame to its last."""
    count = even_count(clock.duration / SECOND * hz, 2, max_frames)
    return [round(time) for time in np.linspace(0, clock.last, count)]
