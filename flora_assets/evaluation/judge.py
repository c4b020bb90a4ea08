"""A model's grade for a caption, from the reference's text alone."""

import json
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from flora_assets.inference.answer_format import (
    AnswerFormat,
    closed_object,
    unchanged_since_format_1,
)
from flora_assets.inference.question import Question
from flora_assets.inference.request import Answer, BadAnswerError, Request
from flora_assets.labels.prompt import render_text

WEIGHTS = {"action": 0.50, "identity": 0.25, "coordination": 0.20, "detail": 0.05}
_ERROR_COST = 1.25
_REQUIRED, _ERRORS = ("covered", "missing", "wrong"), ("wrong", "invented")
_WORDS = (*_REQUIRED, "unstated", "invented")

Grader = Callable[[str, str, int], Question[float]]
"""Builds the judge's question from the reference, the candidate and the token limit."""


def caption_quality(ratings: Mapping[str, str]) -> float:
    """Return 2M / (R + M + F), from the judge's one-word rating of each aspect.

    M is the weight of the covered aspects, R of the required ones, and F the penalty for errors.
    """

    def weight(*words: str) -> float:
        return sum(WEIGHTS[aspect] for aspect, word in ratings.items() if word in words)

    covered = weight("covered")
    return 2 * covered / (weight(*_REQUIRED) + covered + _ERROR_COST * weight(*_ERRORS))


def quality(reference: str, candidate: str, max_tokens: int) -> Question[float]:
    """Return the question that grades a caption from 0 to 1, aspect by aspect."""
    prompt = _prompt("quality", reference, candidate)
    request = Request((prompt,), None, max_tokens, _quality_format())
    return Question("judge", 0, 0, request, _parse_quality)


def verdict(reference: str, candidate: str, max_tokens: int) -> Question[float]:
    """Return the question that asks for a yes or no on whether a caption matches."""
    prompt = _prompt("verdict", reference, candidate)
    request = Request((prompt,), None, max_tokens, _verdict_format())
    return Question("judge", 0, 0, request, _parse_verdict)


@unchanged_since_format_1("6a9f8b9c01cb")
def _quality_format() -> AnswerFormat:
    # Every reference states an action.
    words = {aspect: _REQUIRED if aspect == "action" else _WORDS for aspect in WEIGHTS}
    fields = ",".join(f'"{aspect}":"({"|".join(each)})"' for aspect, each in words.items())
    schema = closed_object(**{a: {"type": "string", "enum": list(w)} for a, w in words.items()})
    return AnswerFormat(regex := rf"\{{{fields}\}}", schema, quick_regex=regex)


@unchanged_since_format_1("b8ec4eccc09f")
def _verdict_format() -> AnswerFormat:
    return AnswerFormat("(yes|no)")


def _parse_quality(answer: Answer) -> float:
    try:
        parsed = json.loads(answer.text)
        ratings = {aspect: parsed[aspect].lower() for aspect in WEIGHTS}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BadAnswerError(f"expected an object with {', '.join(WEIGHTS)}") from error
    if ratings["action"] not in _REQUIRED or not set(ratings.values()) <= set(_WORDS):
        raise BadAnswerError(f"expected one of {', '.join(_WORDS)} for each aspect")
    return caption_quality(ratings)


def _parse_verdict(answer: Answer) -> float:
    word = answer.text.lower().strip(" .*")
    if word not in ("yes", "no"):
        raise BadAnswerError("expected yes or no")
    return float(word == "yes")


@cache
def _template(name: str) -> str:
    return (Path(__file__).parent / "prompts" / f"{name}.jinja").read_text()


def _prompt(name: str, reference: str, candidate: str) -> str:
    quoted = (json.dumps(text, ensure_ascii=False) for text in (reference, candidate))
    return render_text(_template(name), reference=next(quoted), candidate=next(quoted))
