"""Reading a chat completion. Anything that is not in its usual form raises `ValueError`."""

from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from flora_assets.core.text import without_control_characters
from flora_assets.inference.request import SHORT_ANSWER_TOKENS, Answer, Sample, Token

_PADDING_LOGPROB = -9999
"""Under a grammar, vLLM fills the list of likely tokens with junk at this value."""


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class _Candidate(_Part):
    token: str
    logprob: float | None = _PADDING_LOGPROB


class _TokenEntry(_Candidate):
    top_logprobs: list[_Candidate] | None = None


class _Logprobs(_Part):
    content: list[_TokenEntry] | None = None


class _ContentPart(_Part):
    type: str = "text"
    text: str | None = None
    thinking: "str | list[_ContentPart] | None" = None


class _Message(_Part):
    content: str | list[_ContentPart] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(_Part):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _TokenDetails(_Part):
    cached_tokens: NonNegativeInt | None = None
    cache_write_tokens: NonNegativeInt | None = None
    reasoning_tokens: NonNegativeInt | None = None


class _Usage(_Part):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None


def read_samples(body: dict[str, Any]) -> tuple[Sample, ...]:
    """Return the samples of a response."""
    choices = body.get("choices")
    if not choices or not isinstance(choices, list):
        raise ValueError("it has no choices")
    return tuple(_sample(_Choice.model_validate(choice)) for choice in choices)


def read_usage(body: dict[str, Any]) -> Answer:
    """Return the token counts of a response, as an answer without samples."""
    usage = _Usage.model_validate(body.get("usage") or {})
    completion, hidden = usage.completion_tokens, 0
    if usage.total_tokens and usage.prompt_tokens:
        # Gemini bills its thinking, but shows it only in the total.
        hidden = max(0, usage.total_tokens - usage.prompt_tokens - (completion or 0))
        completion = (completion or 0) + hidden
    reasoning = (usage.completion_tokens_details or _TokenDetails()).reasoning_tokens or hidden
    prompt = usage.prompt_tokens_details or _TokenDetails()
    cached, written = prompt.cached_tokens or 0, prompt.cache_write_tokens or 0
    model = without_control_characters(str(body.get("model") or ""))[:200] or None
    return Answer((), usage.prompt_tokens, completion, reasoning, cached, written, model)


def billed_usage(body: dict[str, Any]) -> Answer | None:
    """Return the token counts of a response that is otherwise unusable, if it has any."""
    with suppress(ValueError):
        return read_usage(body) if body.get("usage") else None
    return None


def _sample(choice: _Choice) -> Sample:
    message, entries = choice.message, choice.logprobs.content if choice.logprobs else None
    parts = message.content if isinstance(message.content, list) else []
    thinking = "".join(_text(part.thinking) for part in parts)
    return Sample(
        text=_text(message.content),
        finished=choice.finish_reason in ("stop", None),
        reasoning=message.reasoning or message.reasoning_content or thinking or None,
        tokens=tuple(_token(entry, len(entries or ())) for entry in entries or ()),
    )


def _text(content: str | list[_ContentPart] | None) -> str:
    if isinstance(content, list):
        return "".join(part.text or "" for part in content if part.type in ("text", "output_text"))
    return content or ""


def _token(entry: _TokenEntry, length: int) -> Token:
    has_digit = any(character.isdigit() for character in entry.token)
    if not has_digit and (length > SHORT_ANSWER_TOKENS or entry.logprob is None):
        return Token(entry.token, {})
    top = {each.token: each.logprob for each in entry.top_logprobs or ()}
    if entry.logprob is None or (has_digit and top.get(entry.token, 0) is None):
        raise ValueError("the logprob of a digit that it chose is null")
    if top:  # Under llama.cpp's grammars the chosen token need not be among the likely ones.
        top.setdefault(entry.token, entry.logprob)
    # A null for another token is minus infinity, which JSON cannot hold.
    likely = {text: p for text, p in top.items() if p is not None and p > _PADDING_LOGPROB}
    return Token(entry.token, likely)


def finish_reasons(response: dict[str, Any]) -> list[object]:
    """Return why each choice of a response ended."""
    choices = response["choices"] if isinstance(response.get("choices"), list) else []
    return [choice.get("finish_reason") for choice in choices if isinstance(choice, dict)]
