"""Removing what is not the answer from a model's text: its thinking and its special tokens."""

import re
from collections.abc import Iterator, Sequence

_THINKING = r"(?:think|thinking|thought|seed:think)"
_START_OF_THINKING = re.compile(
    rf"<{_THINKING}>|◁think▷|\[THINK\]|<\|begin_of_thought\|>|<\|channel(?:\|>analysis|>thought)"
)
_END_OF_THINKING = (
    rf"</{_THINKING}>|◁/think▷|\[/THINK\]|<\|end_of_thought\|>"
    r"|<\|channel\|>final<\|message\|>|<channel\|>"
)
_END_OF_TURN = (
    r"<\|(?:im_end|endoftext|end_of_text|eot|eot_id|end|user)\|>"
    r"|<(?:/s|eos|end_of_turn|end_of_utterance|turn\|)>"
)
_SPECIAL_TOKEN = r"<[|\uff5c][\w▁]+[|\uff5c]>|<(?:s|bos|pad|/?answer)>"
_MARKUP = re.compile(
    rf"\A.*(?:{_END_OF_THINKING})|(?:{_END_OF_TURN}).*|{_SPECIAL_TOKEN}", re.DOTALL
)


def starts_thinking(text: str) -> bool:
    """Return whether a text holds the mark that a model's thinking begins with."""
    return _START_OF_THINKING.search(text) is not None


def has_unfinished_thinking(text: str) -> bool:
    """Return whether a text's thinking never ends, so that it holds no answer."""
    return starts_thinking(re.split(_END_OF_THINKING, text)[-1])


def without_markup(text: str) -> str:
    """Return the text between the thinking and the end of the turn, without special tokens."""
    return _MARKUP.sub("", text)


def pieces_without_markup(pieces: Sequence[str]) -> Iterator[str]:
    """Yield what `without_markup` leaves of each piece of a text. A mark may span several."""
    masked, end = _MARKUP.sub(lambda match: "\0" * len(match[0]), "".join(pieces)), 0
    for piece in pieces:
        start, end = end, end + len(piece)
        yield masked[start:end].replace("\0", "")
