"""llama.cpp's server, which enforces an answer's form with a grammar in its GBNF notation."""

import codecs
import re
from functools import lru_cache

from flora_assets.inference.providers.base import Json, Provider, ServerInfo
from flora_assets.inference.request import Request

# llama.cpp silently ignores a whole grammar in which anything repeats more often.
_MAX_REPEATS = 1999
_CATEGORIES = {r"\d": "0-9", r"\s": r" \t\n\r", r"\w": "0-9A-Za-z_"}
_REPEATS = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}
_CHARACTER = r"\\x..|\\u.{4}|\\U.{8}|\\.|."
_CLASS_ITEM = re.compile(rf"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)
_TOKEN = re.compile(
    r"(?P<set>\[\^?\]?(?:\\.|[^\]\\])*\])"
    r"|(?P<open>\((?:\?:|\?P<\w+>|(?!\?)))"
    r"|(?P<unsupported>\(\?|[$^])"
    r"|(?P<repeat>[*+?]|\{(?:\d+|\d*,\d*)\})(?P<lazy>[?+])?"
    rf"|{_CHARACTER}",
    re.DOTALL,
)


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
    tokens = _TOKEN.finditer(re.compile(regex).pattern)
    rules: list[str] = []

    def group() -> str:
        branches: list[list[str]] = [[]]
        for token in tokens:
            terms = branches[-1]
            if token["unsupported"] or token["lazy"]:
                raise NotImplementedError(token[0])
            if token[0] == ")":
                break
            if token[0] == "|":
                branches.append([])
            elif token["open"]:
                terms.append(f"({group()})")
            elif token["repeat"]:
                # What repeats gets a rule of its own, since llama.cpp multiplies nested counts.
                rules.append(terms.pop())
                terms.append(_repeated(f"part{len(rules)}", token[0]))
            elif token["set"] or token[0] in _CATEGORIES:
                terms.append(_character_class(token[0].removeprefix("[").removesuffix("]")))
            else:
                terms.append(r"[^\n]" if token[0] == "." else f'"{_character(token[0])}"')
        return " | ".join(" ".join(terms) or '""' for terms in branches)

    try:
        root = group()
    except NotImplementedError:
        return None
    return "\n".join([f"root ::= {root}", *(f"part{n} ::= {r}" for n, r in enumerate(rules, 1))])


def _repeated(rule: str, repeat: str) -> str:
    counts = _REPEATS.get(repeat, repeat).strip("{}").split(",")
    fewest, most = int(counts[0] or 0), min(int(counts[-1]), _MAX_REPEATS) if counts[-1] else ""
    if fewest > _MAX_REPEATS:
        raise NotImplementedError(repeat)
    return f"{rule}{{{fewest},{most}}}" if most != 0 else '""'


def _character_class(text: str) -> str:
    items = [
        f"{_character(first)}-{_character(last)}"
        if last
        else _CATEGORIES.get(first) or _character(first)
        for first, last in _CLASS_ITEM.findall(text.removeprefix("^"))
    ]
    return f"[{'^' if text.startswith('^') else ''}{''.join(items)}]"


def _character(token: str) -> str:
    if re.match(r"\\[afnrtvxuU]", token):
        token = codecs.decode(token, "unicode_escape")
    elif re.match(r"\\[0-9A-Za-z]", token):  # Such as an anchor or a back reference.
        raise NotImplementedError(token)
    if (code := ord(token[-1])) < 128:
        return chr(code) if chr(code).isalnum() else rf"\x{code:02X}"
    return rf"\U{code:08X}"
