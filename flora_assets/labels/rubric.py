"""Rubrics: points for each step of a task, by the user's own grading."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from flora_assets.config.options import RubricOptions
from flora_assets.config.rubric import Rubric
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.request import Answer, BadAnswerError, Request, Sample
from flora_assets.labels.base import NO_TASK, ModelLabel, even, failed, final_text
from flora_assets.lake.table import Row
from flora_assets.video.canvas import single
from flora_assets.video.clock import SECOND
from flora_assets.video.recording import Recording

Scores = tuple[float, ...]


@dataclass(frozen=True)
class Medoid:
    step_scores: Scores
    valid_samples: int
    agreement: float | None


class Rubrics(ModelLabel[RubricOptions, Medoid]):
    options_type = RubricOptions

    @property
    def rubric(self) -> Rubric:
        assert self.spec.rubric is not None
        return self.spec.rubric

    def plan(self, recording: Recording) -> list[Question[Medoid]]:
        if recording.task is None or not self.rubric.applies_to(recording.task):
            return []
        options, clock = self.options, recording.clock
        count = even(clock.duration / SECOND * options.hz, 2, options.frames)
        times = [round(time) for time in np.linspace(0, clock.last, count)]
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
        choices = (
            "|".join(re.escape(format_points(g.points)) for g in s.grading)
            for s in self.rubric.steps
        )
        request = Request(
            self.prompt(recording, cameras=cameras, steps=steps),
            None,
            options.max_tokens,
            rf"ANSWER: \[({'), ('.join(choices)})\]",
            temperature=options.temperature if options.samples > 1 else 0,
            samples=options.samples,
            thinking=options.thinking,
        )
        return [Question("rubric", 0, clock.duration, request, partial(parse, self.rubric))]

    def assemble(self, recording: Recording, results: Sequence[Medoid | Failure]) -> list[Row]:
        if recording.task is None:
            return [failed(NO_TASK, rubric=self.rubric.name)]
        return [
            {"rubric": self.rubric.name, "samples": self.options.samples} | _columns(result)
            for result in results
        ]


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
    return np.format_float_positional(points, precision=6, trim="-")


def parse(rubric: Rubric, answer: Answer) -> Medoid:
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
    lists = re.findall(r"ANSWER:\s*\[([^\[\]]*)\]", final_text(sample))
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
