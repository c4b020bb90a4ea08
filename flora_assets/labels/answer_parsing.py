"""The form that an answer to a user's question must have, and reading one."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from flora_assets.config.questions import AROUND_ANSWERS, plain
from flora_assets.core.text import without_control_characters
from flora_assets.inference.answer_format import WORD_CHARACTER, AnswerFormat, one_of
from flora_assets.inference.request import Answer, BadAnswerError, Sample, Token
from flora_assets.labels.captions import MAX_CHARACTERS, is_refusal
from flora_assets.lake.table import Row

Variant = Mapping[str, Any]
"""A question, as `UserQuestion.to_variant` returns it."""

_YES_OR_NO = {"yes": "true", "no": "false"}
_NUMBERS = {"integer": r"-?[0-9]{1,12}", "number": r"-?[0-9]{1,12}(\.[0-9]{1,6})?"}


def answer_format(question: Variant, max_tokens: int) -> AnswerFormat:
    """Return the form that a server is asked to enforce."""
    if values := _values_by_answer(question):
        return one_of(*values)
    if number := _NUMBERS.get(question["type"]):
        return AnswerFormat(number)
    length = f"{{1,{min(300, 2 * max_tokens)}}}"
    return AnswerFormat(rf"[^\n]{length}", quick_regex=WORD_CHARACTER + length)


def parse(question: Variant, answer: Answer) -> Row:
    """Return an answer's `value` as text, and its `probability` if the server tells."""
    text, tokens = answer.text, answer.samples[0].tokens
    if question["type"] == "text":
        if len(text.splitlines()) != 1 or len(text) > MAX_CHARACTERS or is_refusal(text):
            raise BadAnswerError("expected one line that answers the question")
        return {"value": text}
    if values := {plain(key): value for key, value in _values_by_answer(question).items()}:
        if (said := plain(text)) not in values:
            raise BadAnswerError(f"expected one of {', '.join(values)}")
        return {"value": values[said], "probability": _probability(tokens, said, list(values))}
    number = text.strip("\"'`* ").removesuffix(".")
    if not re.fullmatch(_NUMBERS[question["type"]], number):
        raise BadAnswerError(f"expected one {question['type']}")
    if not question.get("minimum", -math.inf) <= float(number) <= question.get("maximum", math.inf):
        raise BadAnswerError(f"{number} is out of the question's range")
    return {"value": number, "probability": _probability(tokens, number, None)}


def read_value(question: Variant, text: str) -> str:
    """Return the `value` for an answer that a person wrote, or raise `BadAnswerError`."""
    if question["type"] == "text":
        return without_control_characters(" ".join(text.split()))
    if question["type"] == "bool":
        text = {"true": "yes", "1": "yes", "false": "no", "0": "no"}.get(text.lower(), text)
    return str(parse(question, Answer((Sample(text),)))["value"])


def _values_by_answer(question: Variant) -> dict[str, str]:
    choices = question.get("choices", ())
    return _YES_OR_NO if question["type"] == "bool" else {choice: choice for choice in choices}


def _probability(tokens: Sequence[Token], said: str, allowed: list[str] | None) -> float | None:
    """Multiply each token's share of the probability that went to any allowed answer."""
    probability, so_far = 1.0, ""
    for token in tokens:
        if (rivals := [a for a in allowed or () if a.startswith(so_far)]) == [said]:
            break
        if not (longer := (so_far + token.text.lower()).lstrip(AROUND_ANSWERS)):
            continue
        if so_far == said and not allowed:
            break
        mass = {text: math.exp(min(0, p)) for text, p in token.top.items()}
        begun = {text: (so_far + text.lower()).lstrip(AROUND_ANSWERS) for text in mass}
        own = sum(p for text, p in mass.items() if _leads_to(begun[text], said))
        total = sum(p for t, p in mass.items() if any(_leads_to(begun[t], a) for a in rivals))
        if not own:
            return None
        probability, so_far = probability * own / (total if allowed else 1), longer
    return round(min(1, probability), 6) if so_far else None


def _leads_to(begun: str, answer: str) -> bool:
    return bool(begun) and (answer.startswith(begun) or begun.rstrip(AROUND_ANSWERS) == answer)
