"""Rubrics: points for each step of a task, by the user's own grading."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
from pydantic import Field

from flora_assets.config.rubric import Rubric, read_rubrics
from flora_assets.config.schema import Settings
from flora_assets.config.section import Frames, Hertz, Pixels
from flora_assets.inference.answer_format import AnswerFormat, unchanged_since_format_1
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.request import Answer, BadAnswerError, Request, Sample
from flora_assets.labels.base import Agreement, failed
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.checks import Suite, between, holds, is_close, row_key, unique
from flora_assets.labels.model_label import PROMPTS, ModelLabel, PromptOptions, even_times
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.table import INTEGER, REAL, TEXT, Row
from flora_assets.lake.tables import label_table
from flora_assets.video.canvas import single
from flora_assets.video.recording import Recording

Scores = tuple[float, ...]

RUBRIC_REWARDS = label_table(
    "rubric_rewards",
    "An episode under a rubric.",
    {
        "rubric": (TEXT, "The rubric's name."),
        "step_scores": (pl.List(REAL), "The medoid sample's points for each step."),
        "total": (REAL, "Their sum, from 0 to 1."),
        "samples": (INTEGER, "Answers asked for."),
        "valid_samples": (INTEGER, "Answers that parsed."),
        "agreement": (REAL, "1 minus the medoid's mean L1 distance to the others. Null for one."),
    },
)


class RubricOptions(PromptOptions):
    """The `[rubric]` table of flora.toml."""

    max_tokens: int = Field(8192, ge=32, le=65536)
    """The longest answer, thinking included."""
    thinking: bool = True
    """Let the model think before it answers."""
    samples: int = Field(1, ge=1, le=32)
    """How many answers to take the medoid of. A single answer is decoded greedily."""
    temperature: float = Field(1, gt=0, le=2)
    """The sampling temperature, if there are several samples."""
    hz: Hertz = 2
    """Frames per second."""
    frames: Frames = 166
    """The most frames per camera."""
    min_pixels: Pixels = 65_536
    """Smaller cameras are scaled up to this."""
    pixels: Pixels = 131_072
    """Pixels per frame."""


@dataclass(frozen=True)
class Medoid:
    """Of an answer's valid samples, the one that is closest to the others."""

    step_scores: Scores
    valid_samples: int
    agreement: float | None


class Rubrics(ModelLabel[RubricOptions, Medoid]):
    """Grades each step of a task by a rubric that the user wrote. Each rubric is a variant."""

    name = "rubric"
    table = RUBRIC_REWARDS
    options_type = RubricOptions
    template = PROMPTS / "rubric.jinja"
    group = "rewards"
    needs_task = True
    variant_column = "rubric"
    variants_hint = "needs a rubric: pass --rubric FILE"
    arguments_add = True
    typical_answer_tokens = 30
    agreement_measure = "share of steps with the same points"
    shown_columns = ("rubric", "step_scores", "total")
    clip_columns = {
        "rubric_total": (REAL, "The mean of the episode's rubric totals. Null if one failed."),
        "rubric_totals": (TEXT, "JSON: each rubric's total."),
    }
    unhashed_options = {
        "max_tokens": 8192,
        "thinking": True,
        "samples": 1,
        "temperature": 1.0,
        "hz": 2.0,
        "frames": 166,
        "min_pixels": 65536,
        "pixels": 131072,
    }

    @classmethod
    def variants(cls, settings: Settings) -> list[dict[str, Any]]:
        return [rubric.to_variant() for rubric in read_rubrics(settings.rubrics)]

    @classmethod
    def compare(cls, current: Sequence[Row], trial: Sequence[Row]) -> Agreement:
        old, new = current[0]["step_scores"], trial[0]["step_scores"]
        same = sum(a == b for a, b in zip(old, new, strict=False)) / max(len(old), len(new))
        distance = abs(current[0]["total"] - trial[0]["total"])
        return Agreement(same, f"points {old}", f"points {new}", distance)

    @classmethod
    def in_batch(cls, labels: BatchLabels) -> list[Rubric]:
        """Return the rubrics that have graded a batch."""
        return [cls(spec).rubric for spec in labels.specs if spec.label == cls.name]

    @cached_property
    def rubric(self) -> Rubric:
        """The rubric that this step grades by."""
        return Rubric.model_validate(self.spec.variant)

    def plan(self, recording: Recording) -> list[Question[Medoid]]:
        if not self.rubric.applies_to(recording.task or ""):
            return []
        options, clock = self.options, recording.clock
        times = even_times(clock, options.hz, options.frames)
        pixels = self.pixels(options.pixels)
        canvases = [single(c, pixels, min(pixels, options.min_pixels)) for c in recording.cameras]
        cameras = [
            {
                "name": canvas.legend,
                "video": self.frame_plan(canvas, times, times, of=len(canvases)),
            }
            for canvas in canvases
        ]
        steps = [
            {
                "action": step.action,
                "grading": [
                    {"label": g.label, "points": format_points(g.points)} for g in step.grading
                ],
            }
            for step in self.rubric.steps
        ]
        points = tuple(tuple(g.points for g in step.grading) for step in self.rubric.steps)
        request = Request(
            self.prompt(recording, cameras=cameras, steps=steps),
            None,
            options.max_tokens,
            _answer_format(points),
            temperature=options.temperature if options.samples > 1 else 0,
            samples=options.samples,
            thinking=options.thinking,
        )
        return [Question(self.name, 0, clock.duration, request, partial(parse, self.rubric))]

    def assemble(self, recording: Recording, results: Sequence[Medoid | Failure]) -> list[Row]:
        return [{"samples": self.options.samples} | _columns(result) for result in results]

    def example_spec(self) -> LabelSpec:
        return self.spec.with_variant(self.rubric.to_variant() | {"task": "*"})

    @classmethod
    def expected_keys(cls, labels: BatchLabels) -> pl.DataFrame:
        rubrics = cls.in_batch(labels)
        pairs = [
            (episode_id, rubric.name)
            for episode_id, task in labels.episodes["episode_id", "task"].drop_nulls().iter_rows()
            for rubric in rubrics
            if rubric.applies_to(task)
        ]
        return pl.DataFrame(pairs, dict.fromkeys(("episode_id", "rubric"), TEXT), orient="row")

    @classmethod
    def invariants(cls, labels: BatchLabels) -> Suite:
        adds_up = is_close(pl.col("step_scores").list.sum(), pl.col("total"))
        return Suite(
            labels.values(cls.name).with_columns(key=row_key("rubric"), adds_up=adds_up),
            [
                unique("key"),
                between("total", 0, 1 + 1e-6, "a total is not from 0 to 1"),
                holds("adds_up", "the steps do not add up to the total"),
            ],
        )

    @classmethod
    def clip_values(cls, rows: pl.DataFrame, actions: pl.DataFrame) -> pl.DataFrame:
        totals: dict[str, Row] = defaultdict(dict)
        for episode_id, name, total in rows["episode_id", "rubric", "total"].iter_rows():
            totals[episode_id][name] = total
        values = [
            (
                episode_id,
                None if None in each.values() else sum(each.values()) / len(each),
                json.dumps(each, sort_keys=True),
            )
            for episode_id, each in totals.items()
        ]
        schema = {"episode_id": TEXT, "rubric_total": REAL, "rubric_totals": TEXT}
        return pl.DataFrame(values, schema, orient="row")


@unchanged_since_format_1("059bb028838b", [(((0, 0.25, 0.4), (0, 0.6)),)])
def _answer_format(points_by_step: tuple[Scores, ...]) -> AnswerFormat:
    choices = ("|".join(re.escape(format_points(p)) for p in step) for step in points_by_step)
    return AnswerFormat(rf"ANSWER: \[({'), ('.join(choices)})\]")


def _columns(result: Medoid | Failure) -> Row:
    if isinstance(result, Failure):
        return failed(result, valid_samples=0)
    return {
        "step_scores": list(result.step_scores),
        "total": round(math.fsum(result.step_scores), 9),
        "valid_samples": result.valid_samples,
        "agreement": result.agreement,
    }


def format_points(points: float) -> str:
    """Write points as the prompt and the answer spell them."""
    return np.format_float_positional(points, precision=6, trim="-")


def parse(rubric: Rubric, answer: Answer) -> Medoid:
    """Read each sample's points, and return the medoid of those that are valid."""
    valid, errors = [], []
    for sample in answer.samples:
        try:
            valid.append(_scores(rubric, sample))
        except BadAnswerError as error:
            errors.append(error)
    if not valid:
        raise errors[0]
    # Rounded, so that float noise does not break ties, which go to the earlier sample.
    distances = np.abs(np.array(valid)[:, None] - np.array(valid)).sum(axis=(1, 2)).round(9)
    agreement = 1 - float(distances.min()) / (len(valid) - 1) if valid[1:] else None
    return Medoid(valid[distances.argmin()], len(valid), agreement)


def _scores(rubric: Rubric, sample: Sample) -> Scores:
    lists = re.findall(r"ANSWER:\s*\[([^\[\]]*)\]", sample.final_text())
    try:
        values = [float(value) for value in lists[-1].split(",")]
    except (IndexError, ValueError) as error:
        raise BadAnswerError("expected 'ANSWER: [points, ...]'") from error
    if len(values) != len(rubric.steps):
        raise BadAnswerError(f"expected {len(rubric.steps)} values, one a step, not {len(values)}")
    scores = []
    for number, (step, value) in enumerate(zip(rubric.steps, values, strict=True), start=1):
        allowed = [grade.points for grade in step.grading if abs(grade.points - value) < 1e-6]
        if not allowed:
            raise BadAnswerError(f"step {number} cannot earn {value:g}")
        scores.append(allowed[0])
    return tuple(scores)
