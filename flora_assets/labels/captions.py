"""Captions: one instruction for each action, written with its neighbors in view."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any, Self

import polars as pl
from pydantic import Field, model_validator

from flora_assets.config.checks import CheckSettings
from flora_assets.config.examples import NO_STEP, Steps, plain, steps_of
from flora_assets.config.schema import Settings, Source
from flora_assets.config.section import Frames, Hertz, Pixels
from flora_assets.core.limits import MAX_TASK_CHARACTERS
from flora_assets.inference.answer_format import AnswerFormat, one_of, unchanged_since_format_1
from flora_assets.inference.question import Question
from flora_assets.inference.request import Answer, BadAnswerError, Request
from flora_assets.labels.base import Agreement, Inputs
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.checks import Check, DriftMeasure, Suite, between, holds, row_key, unique
from flora_assets.labels.matching import match, word_overlap
from flora_assets.labels.model_label import PROMPTS, ModelLabel, PromptOptions
from flora_assets.labels.robot_checks import HANDS_AGREE
from flora_assets.labels.segments import Segments
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.table import TEXT, Row
from flora_assets.lake.tables import label_table
from flora_assets.signals.robot import Robot
from flora_assets.video.clock import SECOND, micros
from flora_assets.video.frame_plan import even_count, evenly_spaced
from flora_assets.video.recording import Recording

MAX_CHARACTERS = 1000
_MIN_CAPTIONS_TO_REPEAT = 5
_SHEETS_CONTEXT_S = 2.0
_ONLY_STEPS = "the captions are your own names for the steps"
_REFUSAL = re.compile(
    r"(I.{1,3}m )?sorry\b|I.{1,3}m (unable|not able)|I can(.t|not)\b|As an AI\b", re.I
)
_GLOSSARY_INTRODUCTION = (
    "Notes on the scene follow. Use their names for the objects that you see, and only for those."
)
_STEPS_INTRODUCTION = (
    "Do not write a sentence of your own. Answer with the one line below that names the target "
    "action, word for word, or with the last line if no other does."
)

CAPTIONS = label_table(
    "captions",
    "An action's instruction: the intended action, the objects and the working hand.",
    {"segment_id": (TEXT, "The action."), "caption": (TEXT, "One imperative line.")},
)


class CaptionOptions(PromptOptions):
    """The `[captions]` table of flora.toml."""

    hz: Hertz = 8
    """Frames per second, within the counts below."""
    target_frames: tuple[Frames, Frames] = (8, 40)
    """The fewest and most frames of the action."""
    context_frames: tuple[Frames, Frames] = (4, 12)
    """The fewest and most frames of each neighbour."""
    context_s: float | None = Field(None, gt=0)
    """Show only this much of each neighbour. Benchmarks use 2."""
    pixels: Pixels = 262_144
    """Pixels per frame, with one camera."""
    mosaic_pixels: Pixels = 524_288
    """Pixels per frame, with several cameras."""
    glossary: str | None = Field(None, max_length=MAX_TASK_CHARACTERS)
    """The scene, and your names for its objects. A source's own `glossary` replaces it."""
    steps: Steps = None
    """The only captions allowed, as a list or one by task. A source's own `steps` replace it."""

    @model_validator(mode="after")
    def _ranges_are_ordered(self) -> Self:
        if any(fewest > most for fewest, most in (self.target_frames, self.context_frames)):
            raise ValueError("target_frames and context_frames are [fewest, most]")
        return self


@dataclass(frozen=True)
class Segment:
    """An action's interval, in microseconds."""

    start: int
    end: int

    @property
    def length(self) -> int:
        """How long it lasts."""
        return self.end - self.start


def neighbors(
    target: Segment, segments: Sequence[Segment]
) -> tuple[Segment | None, Segment | None]:
    """Return the nearest action before the target and the nearest after it, without overlap."""
    earlier = (segment for segment in segments if segment.end <= target.start)
    later = (segment for segment in segments if segment.start >= target.end)
    return (
        min(earlier, key=lambda segment: (-segment.end, segment.length), default=None),
        min(later, key=lambda segment: (segment.start, segment.length), default=None),
    )


def _freely_written(labels: BatchLabels) -> pl.DataFrame:
    """Leave out the user's own names for steps, which may well be short, and repeat."""
    lists = (spec.options.get("steps") or () for spec in labels.specs if spec.label == "captions")
    names = [n for own in lists for n in (chain(*own.values()) if isinstance(own, dict) else own)]
    is_own = pl.col("caption").is_in(names) | (pl.col("origin") == "examples")
    return labels.values("captions").remove(is_own)


def _repeated(labels: BatchLabels, limits: CheckSettings) -> Suite | str:
    if (captions := _freely_written(labels)).is_empty():
        return _ONLY_STEPS
    text = pl.col("caption").str.to_lowercase().drop_nulls()
    commonest = text.unique_counts().max() / pl.len()
    is_too_few = (pl.len() < _MIN_CAPTIONS_TO_REPEAT) & commonest.is_not_null()
    share = pl.when(is_too_few).then(0).otherwise(commonest)
    frame = captions.group_by("episode_id").agg(repeated_share=share)
    limit = limits.max_repeated_share
    fault = f"over {limit:.0%} of captions alike"
    return Suite(frame, [between("repeated_share", 0, limit, fault)])


def _degenerate(labels: BatchLabels, limits: CheckSettings) -> Suite | str:
    if (captions := _freely_written(labels)).is_empty():
        return _ONLY_STEPS
    # Chinese has no spaces, so each of its characters counts as a word.
    words = pl.col("caption").str.to_lowercase().str.extract_all(r"\p{Han}|[\w&&\P{Han}]+")
    is_echo = pl.col("caption").str.contains(r"\b(BEFORE|TARGET|AFTER)\b|imperative sentence")
    frame = captions.select(
        "episode_id",
        words=words.list.len(),
        distinct_share=words.list.n_unique() / words.list.len().clip(1),
        is_no_echo=~is_echo,
    )
    minimum = limits.min_caption_words
    return Suite(
        frame,
        [
            between("words", minimum, None, f"a caption has under {minimum} words"),
            between("distinct_share", 0.4, 1, "a caption loops"),
            holds("is_no_echo", "a caption echoes the prompt"),
        ],
    )


class Captions(ModelLabel[CaptionOptions, Row]):
    """Writes one imperative sentence for each action."""

    name = "captions"
    table = CAPTIONS
    options_type = CaptionOptions
    template = PROMPTS / "captions.jinja"
    role = "captioner"
    group = "actions"
    per = "action"
    agreement_measure = "words shared by captions of the same action"
    reads = ("segments",)
    reads_failed_rows = True  # One failed window leaves the episode's other actions valid.
    checks = (
        Check("repeated_captions", "An episode's captions differ.", _repeated),
        Check("degenerate_captions", "A caption is a sentence, and no loop or echo.", _degenerate),
        HANDS_AGREE,
    )
    drift = DriftMeasure(
        "Captions use about the baseline's verbs.",
        "captions",
        pl.col("caption").str.to_lowercase().str.extract(r"(\w{1,30})"),
    )
    unhashed_options = {
        "max_tokens": 512,
        "hz": 8.0,
        "target_frames": [8, 40],
        "context_frames": [4, 12],
        "context_s": None,
        "pixels": 262144,
        "mosaic_pixels": 524288,
        "glossary": None,
        "steps": None,
    }

    @classmethod
    def read_options(cls, settings: Settings) -> CaptionOptions:
        """With contact sheets, show only the nearest seconds of each neighbor."""
        options = super().read_options(settings)
        if Segments.read_options(settings).strategy != "sheets" or options.context_s:
            return options
        return options.model_copy(update={"context_s": _SHEETS_CONTEXT_S})

    @classmethod
    def source_options(
        cls, options: CaptionOptions, source: Source, robot: Robot
    ) -> dict[str, Any]:
        return {name: own for name in ("glossary", "steps") if (own := getattr(source, name))}

    @classmethod
    def compare(cls, current: Sequence[Row], trial: Sequence[Row]) -> Agreement:
        """Match the actions by time, then compare their captions' words."""
        old, new = ([(row["start_s"], row["end_s"]) for row in rows] for rows in (current, trial))
        pairs = [(current[i]["caption"], trial[j]["caption"]) for i, j in match(old, new, 0.5)]
        if not pairs:
            return Agreement(0, current[0]["caption"], trial[0]["caption"])
        least_alike = min(pairs, key=lambda pair: word_overlap(*pair))
        return Agreement(fmean(word_overlap(*pair) for pair in pairs), *least_alike)

    @classmethod
    def of_intervals(
        cls, spec: LabelSpec, episode_id: str, intervals: Iterable[tuple[float, float]]
    ) -> Self:
        """Return a label that captions these intervals, in seconds, in place of the segments."""
        shared = {"episode_id": episode_id, "segment_id": "", "status": "ok"}
        rows = [shared | {"start_s": start, "end_s": end} for start, end in intervals]
        return cls(spec, Inputs.of({"segments": rows}))

    def plan(self, recording: Recording) -> list[Question[Row]]:
        actions = self.actions(recording)
        segments = [Segment(micros(row["start_s"]), micros(row["end_s"])) for row in actions]
        return [self._question(recording, target, segments) for target in segments]

    @classmethod
    def example_rows(cls, recording: Recording) -> list[Row]:
        return [
            {"segment_id": action["segment_id"], "caption": "Pick up the cup."}
            for action in Segments.example_rows(recording)
        ]

    @classmethod
    def invariants(cls, labels: BatchLabels) -> Suite:
        is_a_line = pl.col("caption").str.contains(r"\A[^\n]+\z")
        frame = labels.values(cls.name).with_columns(key=row_key("segment_id"), is_a_line=is_a_line)
        return Suite(frame, [unique("key"), holds("is_a_line", "a caption is not one line")])

    def _question(
        self, recording: Recording, target: Segment, segments: Sequence[Segment]
    ) -> Question[Row]:
        options = self.options
        canvas = self.mosaic(recording, options.pixels, options.mosaic_pixels)
        before, after = neighbors(target, segments)
        blocks: dict[str, object] = {}
        for name, segment in (("before", before), ("target", target), ("after", after)):
            if segment is None:
                blocks[name] = None
                continue
            start, end, times = self._frames(name, segment)
            shown = [time - start for time in times]
            video = self.frame_plan(canvas, times, shown, of=2 if name == "target" else 4)
            blocks[name] = {"video": video, "start_s": _seconds(start), "end_s": _seconds(end)}
        parts = self.prompt(recording, panels=canvas.legend, **blocks)
        from flora_assets.labels.prompt import as_text  # `flora sql` does not need Jinja.

        # These are added here, so that they also work with a prompt of the user's own.
        if options.glossary:
            parts += (as_text(f"\n\n{_GLOSSARY_INTRODUCTION}\n{options.glossary.strip()}"),)
        answer_format = _answer_format(options.max_tokens)
        if steps := steps_of(options.steps, recording.task):
            parts += (as_text("\n".join(["\n", _STEPS_INTRODUCTION, *steps, NO_STEP])),)
            answer_format = one_of(*steps, NO_STEP)
        request = Request(parts, options.hz, options.max_tokens, answer_format)
        return Question(self.name, target.start, target.end, request, partial(_parse_row, steps))

    def _frames(self, block: str, segment: Segment) -> tuple[int, int, Sequence[int]]:
        options, start, end = self.options, segment.start, segment.end
        times = self._sample(start, end, options.target_frames)
        if block == "target":
            return start, end, times
        if options.context_s and (limit := micros(options.context_s)) < segment.length:
            start, end = (end - limit, end) if block == "before" else (start, start + limit)
            return start, end, self._sample(start, end, options.context_frames)
        # The neighbor's own target frames are decoded anyway.
        count = len(self._sample(start, end, options.context_frames))
        return start, end, evenly_spaced(times, count)

    def _sample(self, start: int, end: int, counts: tuple[int, int]) -> list[int]:
        """Return the middles of equal parts, so that no frame falls outside the interval."""
        count = even_count((end - start) / SECOND * self.options.hz, *counts)
        return [start + (2 * index + 1) * (end - start) // (2 * count) for index in range(count)]


@unchanged_since_format_1("c623a8591738", [(64,), (512,)])
def _answer_format(max_tokens: int) -> AnswerFormat:
    """One sentence, short enough to end within the token limit."""
    rest = rf"{{2,{min(300, 2 * max_tokens)}}}\."
    return AnswerFormat(
        rf"[^\s.]([^\n.]|\.[0-9]){rest}", quick_regex=rf"[^\s.]( ?[^\s.]|\.[0-9]){rest}"
    )


def _parse_row(steps: Sequence[str], answer: Answer) -> Row:
    if not steps:
        return {"caption": parse(answer)}
    if (said := plain(answer.text)) == NO_STEP:
        return {"status": "no_step", "error": "the model found it to be none of the steps"}
    for step in (step for step in steps if plain(step) == said):
        return {"caption": step}
    raise BadAnswerError("expected one of the steps")


def _seconds(time: int) -> float:
    return round(time / SECOND, 2)


def is_refusal(text: str) -> bool:
    """Return whether a model's text says that it will not answer."""
    return bool(_REFUSAL.match(text))


def parse(answer: Answer) -> str:
    """Read one line of text from an answer."""
    text = answer.text
    if text[:1] == text[-1:] == '"':
        text = text[1:-1].strip()
    if len(text.splitlines()) != 1 or not any(character.isalpha() for character in text):
        raise BadAnswerError("expected one line of text")
    if is_refusal(text):
        raise BadAnswerError("the model declined to describe it")
    if len(text) > MAX_CHARACTERS:
        raise BadAnswerError(f"the caption is over the limit of {MAX_CHARACTERS} characters")
    return text
