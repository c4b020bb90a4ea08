"""Answers to the user's own questions, about an episode or about each of its actions."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from operator import eq
from typing import Any

import polars as pl
from pydantic import Field

from flora_assets.config.schema import Settings
from flora_assets.config.section import Frames, Hertz, Pixels
from flora_assets.errors import UsageError
from flora_assets.inference.question import Question
from flora_assets.inference.request import Request
from flora_assets.labels import answer_parsing
from flora_assets.labels.base import Agreement
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.clip_columns import clip_column_names
from flora_assets.labels.model_label import PROMPTS, ModelLabel, PromptOptions
from flora_assets.lake.table import REAL, TEXT, Row, Table
from flora_assets.lake.tables import label_table
from flora_assets.video.clock import SECOND, micros
from flora_assets.video.frame_plan import FramePlan, even_count
from flora_assets.video.recording import Recording

_SQL_TYPES = {"bool": "BOOLEAN", "number": "DOUBLE", "integer": "BIGINT"}


def _table(name: str, description: str) -> Table:
    return label_table(
        name,
        description,
        {
            "segment_id": (TEXT, "The action. Null for a question about an episode."),
            "question": (TEXT, "The question's name."),
            "value": (TEXT, "`true`, `false`, a choice, a number or a text."),
            "probability": (REAL, "The model's, of this value. Null without log-probabilities."),
        },
    )


class AnswerOptions(PromptOptions):
    """The `[answers]` and `[action_answers]` tables of flora.toml."""

    max_tokens: int = Field(160, ge=8, le=65536)
    """The longest answer, in tokens."""
    frames: Frames = 64
    """The most frames. These three defaults are the outcome's, so that they share a decode."""
    hz: Hertz = 10
    """The most frames per second."""
    view_pixels: Pixels = 100_000
    """Pixels per camera."""


class Answers(ModelLabel[AnswerOptions, Row]):
    """Answers a question about a whole episode. Each question is a variant."""

    name = "answers"
    table = _table("answers", "A question's answer, about an episode or about an action.")
    options_type = AnswerOptions
    template = PROMPTS / "answers.jinja"
    group = "questions"
    variant_column = "question"
    variants_hint = "needs [[questions]] in flora.toml"
    is_optional = True
    typical_answer_tokens = 4
    agreement_measure = "share of equal answers"
    shown_columns = ("question", "value", "probability")
    clip_columns = {"answers": (TEXT, "JSON: the episode's answers. Each is also a column.")}

    @classmethod
    def variants(cls, settings: Settings) -> list[dict[str, Any]]:
        if taken := sorted({each.name for each in settings.questions} & clip_column_names()):
            raise UsageError(f"questions: clips has a column {taken[0]}, so choose another name.")
        return [each.to_variant() for each in settings.questions if each.per == cls.per]

    @classmethod
    def variant_columns(cls, variants: Iterable[Row]) -> dict[str, str]:
        types: dict[str, set[str]] = defaultdict(set)
        for variant in variants:
            types[variant["name"]].add(_SQL_TYPES.get(variant["type"], "VARCHAR"))
        (stored,) = cls.clip_columns
        return {
            name: f"try_cast({stored} ->> '{name}' AS {min(own) if len(own) == 1 else 'VARCHAR'})"
            for name, own in types.items()
        }

    def plan(self, recording: Recording) -> list[Question[Row]]:
        options = self.options
        video = self.whole_episode(recording, options.frames, options.view_pixels, options.hz)
        return [self._question(recording, video, 0, recording.clock.duration)]

    def _question(
        self, recording: Recording, video: FramePlan, start: int, end: int
    ) -> Question[Row]:
        """The question comes last, so that a server can reuse what comes before it."""
        own, max_tokens = self.spec.variant or {}, self.options.max_tokens
        parts = self.prompt(
            recording,
            video=video,
            panels=video.canvas.legend,
            per=self.per,
            question=own["ask"],
            type=own["type"],
            choices=own.get("choices", ()),
        )
        form = answer_parsing.answer_format(own, max_tokens)
        request = Request(parts, None, max_tokens, form, logprobs=own["type"] != "text")
        return Question(self.name, start, end, request, partial(answer_parsing.parse, own))

    @classmethod
    def compare(cls, current: Sequence[Row], trial: Sequence[Row]) -> Agreement:
        old, new = ([row["value"] for row in rows] for rows in (current, trial))
        share = sum(map(eq, old, new)) / max(len(old), len(new))
        return Agreement(share, "; ".join(old), "; ".join(new))

    @classmethod
    def expected_keys(cls, labels: BatchLabels) -> pl.DataFrame:
        names = [spec.variant_name for spec in labels.specs if spec.label == cls.name]
        questions = pl.DataFrame({"question": names}, {"question": TEXT})
        return super().expected_keys(labels).join(questions, how="cross")

    @classmethod
    def clip_values(cls, rows: pl.DataFrame, actions: pl.DataFrame) -> pl.DataFrame:
        keys = ["episode_id", "segment_id"] if cls.per == "action" else ["episode_id"]
        answers = rows.select(*keys, "question", "value").rows_by_key(keys)
        values = [
            (*(key if isinstance(key, tuple) else [key]), json.dumps(dict(own), sort_keys=True))
            for key, own in answers.items()
        ]
        return pl.DataFrame(values, dict.fromkeys([*keys, *cls.clip_columns], TEXT), orient="row")


class ActionAnswers(Answers):
    """Answers a question about each action."""

    name = "action_answers"
    table = _table("action_answers", "A question's answer about an action. `answers` has it too.")
    per = "action"
    reads = ("segments",)
    reads_failed_rows = True
    part_of = "answers"
    clip_columns = {"action_answers": (TEXT, "JSON: the action's answers. Each is also a column.")}

    def plan(self, recording: Recording) -> list[Question[Row]]:
        options, questions = self.options, []
        canvas = self.row(recording, options.view_pixels)
        for action in self.actions(recording):
            start, end = micros(action["start_s"]), micros(action["end_s"])
            count = even_count((end - start) / SECOND * options.hz, 2, options.frames)
            times = [start + (2 * n + 1) * (end - start) // (2 * count) for n in range(count)]
            video = self.frame_plan(canvas, times, [time - start for time in times])
            questions.append(self._question(recording, video, start, end))
        return questions
