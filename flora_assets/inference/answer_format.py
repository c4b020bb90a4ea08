"""The form that an answer must have, which servers enforce while they generate it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

from flora_assets.core.identity import digest


@dataclass(frozen=True)
class AnswerFormat:
    """A regular expression for valid answers, with a JSON schema if they are JSON."""

    regex: str
    json_schema: Mapping[str, Any] | None = None
    """May be looser than the regex. More servers can enforce a schema than a regex."""
    is_hashed: bool = True
    """False only for the formats of lake format 1: see `unchanged_since_format_1`."""
    quick_regex: str | None = None
    """For vLLM, in place of both: it compiles quickly, and allows no run of whitespace.

    The parser checks whatever it leaves open, so it is in no hash, and answers outlast its edits.
    """

    @property
    def identity(self) -> list[object]:
        """What goes into a request's key and a label's version."""
        return [self.regex, self.json_schema] if self.is_hashed else []


WORD_CHARACTER = r"( ?\S)"
"""One character of a line of text, with the one space that may come before it."""

Builder = Callable[..., AnswerFormat]


def unchanged_since_format_1(
    fingerprint: str, examples: Sequence[tuple[object, ...]] = ((),)
) -> Callable[[Builder], Builder]:
    """Keep a function's formats out of request keys, for as long as nobody edits the function.

    Lake format 1 left formats out of its keys, and its stored answers must stay valid.
    `fingerprint` is a hash of what the function returned then, for the arguments in `examples`.
    Once it returns anything else, its formats are hashed like any other, and old answers are no
    longer replayed. So after an edit, remove this decorator: never update the fingerprint.
    """

    def decorate(build: Builder) -> Builder:
        @cache
        def is_edited() -> bool:
            return digest([build(*each).identity for each in examples], length=12) != fingerprint

        @lru_cache(maxsize=1024)
        def build_and_mark(*arguments: object) -> AnswerFormat:
            return replace(build(*arguments), is_hashed=is_edited())

        return build_and_mark

    return decorate


def closed_object(**properties: object) -> dict[str, Any]:
    """Return the JSON schema of an object with exactly these keys."""
    fields = {"properties": properties, "required": list(properties)}
    return {"type": "object", **fields, "additionalProperties": False}


def one_of(*choices: str) -> AnswerFormat:
    """Return the format of an answer that is exactly one of these texts."""
    return AnswerFormat(f"({'|'.join(map(re.escape, choices))})")
