"""The requests and answers behind a label, rebuilt from the label's stored settings."""

import math
from dataclasses import dataclass
from typing import Any

from flora_assets.catalog.datasets import earlier_models
from flora_assets.inference.answers import stored_answers
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.request import Answer
from flora_assets.labels.model_label import ModelLabel
from flora_assets.labels.spec import label_of
from flora_assets.lake.table import Row
from flora_assets.pipeline.current_labels import completed_spec, current_completions
from flora_assets.pipeline.label import load_label
from flora_assets.review.episode import EpisodeReview
from flora_assets.video.clock import SECOND, micros
from flora_assets.video.frame_plan import FramePlan


@dataclass(frozen=True)
class Exchange:
    """One question to a model, with its stored answers by attempt number."""

    key: str
    model: str
    question: Question[Any]
    attempts: dict[int, Answer]

    def describe(self) -> Row:
        """Return the prompt, frame times and answers, as the page's script reads them."""
        question = self.question
        return {
            "key": self.key,
            "model": self.model,
            "kind": question.kind,
            "start_s": question.start / SECOND,
            "end_s": question.end / SECOND,
            "parts": [
                p if isinstance(p, str) else _picture_times(p) for p in question.request.parts
            ],
            "answers": [
                {"attempt": attempt, "text": sample.text, "reasoning": sample.reasoning}
                for attempt, answer in sorted(self.attempts.items())
                for sample in answer.samples
            ],
        }


def exchanges(episode: EpisodeReview, step: str) -> list[Exchange]:
    """Return every exchange behind one step's labels of an episode."""
    completions = current_completions(episode.batch).get(label_of(step), [])
    specs = [completed_spec(each) for each in completions if each["step"] == step]
    if not specs or not isinstance(label := load_label(episode.batch, specs[0]), ModelLabel):
        return []
    spec, recording = label.spec, episode.recording
    stored = stored_answers(
        episode.batch.lake, [recording.revision], spec.model, earlier_models(episode.batch.lake)
    )

    def exchange(question: Question[Any]) -> Exchange:
        key = stored.key(question.request)
        return Exchange(key, spec.model.name, question, stored[key])

    planned = [exchange(question) for question in label.questions(recording)]
    results = [each.question.replay(each.attempts) or Failure("", "") for each in planned]
    return [*planned, *map(exchange, label.follow_up(recording, results) if results else ())]


def for_interval(found: list[Exchange], start_s: float, end_s: float) -> list[Exchange]:
    """Return the exchanges about this interval, the closest first. A graze does not count."""
    wanted = micros(start_s), micros(end_s)

    def closeness(exchange: Exchange) -> tuple[float, bool]:
        own = exchange.question.start, exchange.question.end
        overlap = min(own[1], wanted[1]) - max(own[0], wanted[0])
        shorter = min(own[1] - own[0], wanted[1] - wanted[0])
        return overlap / (max(own[1], wanted[1]) - min(own[0], wanted[0])), 2 * overlap >= shorter

    overlapping = sorted((e for e in found if closeness(e)[0] > 0), key=closeness, reverse=True)
    exact = [each for each in overlapping if closeness(each)[0] == 1]
    return exact or [each for each in overlapping if closeness(each)[1]] or overlapping[:1]


def _picture_times(plan: FramePlan) -> list[float]:
    """On the episode's clock, whichever clock the model was told."""
    frames_per_picture = plan.sheet or 1
    pictures = math.ceil(len(plan.times) / frames_per_picture)
    return [plan.times[n * frames_per_picture] / SECOND for n in range(pictures)]
