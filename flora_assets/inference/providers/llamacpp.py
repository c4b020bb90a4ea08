"""llama.cpp's server, which enforces an answer's form with a grammar in its GBNF notation."""

import importlib
from functools import lru_cache
from typing import Any

from flora_assets.inference.providers.base import Json, Provider, ServerInfo
from flora_assets.inference.request import Request

# llama.cpp silently ignores a whole grammar in which anything repeats more often.
_MAX_REPEATS = 1999
_CATEGORIES = {"CATEGORY_DIGIT": "0-9", "CATEGORY_SPACE": r" \t\n\r", "CATEGORY_WORD": "0-9A-Za-z_"}
_REGEX_PARSER = importlib.import_module("re._parser")


class LlamaCpp(Provider):
    """llama-server."""

    name = "llamacpp"
    title = "llama.cpp"
    is_self_hosted = True
    takes_grammar = True
    max_tokens_field = "max_tokens"
    default_effort = None
    larger_context = "Start llama-server with a larger --ctx-size, or with fewer --parallel slots."
    remedies = {r"mmproj|image input is not supported": "Start llama-server with --mmproj FILE."}

    @classmethod
    def recognizes(cls, server: ServerInfo) -> bool:
        return server.card.get("owned_by") == "llamacpp"

    def own_fields(self, request: Request) -> Json:
        grammar = gbnf(request.answer_format.regex) if self.model.constrain else None
        if grammar is None or "grammar" in self.profile.refused_fields:
            thinking = {"chat_template_kwargs": {"enable_thinking": request.thinking}}
            return super().own_fields(request) | thinking
        # A grammar applies from the first token, so it leaves no room for thinking.
        return {"grammar": grammar, "chat_template_kwargs": {"enable_thinking": False}}


@lru_cache(maxsize=256)
def gbnf(regex: str) -> str | None:
    """Translate a regular expression into GBNF. None if it uses something that GBNF lacks."""
    rules: list[str] = []

    def sequence(items: Any) -> str:
        return " ".join(term(str(kind), value) for kind, value in items) or '""'

    def term(kind: str, value: Any) -> str:
        if kind == "LITERAL":
            return f'"{_character(value)}"'
        if kind == "NOT_LITERAL":
            return f"[^{_character(value)}]"
        if kind == "ANY":
            return r"[^\n]"
        if kind == "IN":
            return f"[{''.join(_class_item(str(each), item) for each, item in value)}]"
        if kind == "BRANCH":
            return f"({' | '.join(map(sequence, value[1]))})"
        if kind == "SUBPATTERN":
            return f"({sequence(value[-1])})"
        if kind != "MAX_REPEAT" or value[0] > _MAX_REPEATS:
            raise KeyError(kind)
        # What repeats gets a rule of its own, since llama.cpp multiplies nested counts.
        fewest, most, repeated = value
        rules.append(sequence(repeated))
        most = "" if most == _REGEX_PARSER.MAXREPEAT else min(most, _MAX_REPEATS)
        return f"part{len(rules)}{{{fewest},{most}}}" if most != 0 else '""'

    try:
        root = sequence(_REGEX_PARSER.parse(regex))
    except KeyError:
        return None
    return "\n".join([f"root ::= {root}", *(f"part{n} ::= {r}" for n, r in enumerate(rules, 1))])


def _class_item(kind: str, value: Any) -> str:
    if kind == "NEGATE":
        return "^"
    if kind == "RANGE":
        return "-".join(map(_character, value))
    return _character(value) if kind == "LITERAL" else _CATEGORIES[str(value)]


def _character(code: int) -> str:
    if code < 128:
        return chr(code) if chr(code).isalnum() else rf"\x{code:02X}"
    return rf"\U{code:08X}"
