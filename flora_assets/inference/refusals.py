"""Reading a server's error: what kind it is, and what limit or field it names.

The patterns are not tied to a provider, so that a server that nobody has listed works too.
"""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from flora_assets.core.text import without_control_characters

Kind: TypeAlias = Literal[
    "busy",
    "key",
    "credit",
    "quota",
    "model",
    "moderated",
    "images",
    "context",
    "body_size",
    "cut_off",
    "request",
]

_WRONG_KEY = r"api.key.(not valid|invalid|expired)|(invalid|incorrect).api.key|valid api key"
_NO_CREDIT = r"credit balance|insufficient (credits|balance|funds)|arrearage|billing.hard.limit"
_NO_QUOTA = r"insufficient_quota|per.?day|\blimit: 0\b"
_UNKNOWN_MODEL = r"(invalid|unknown|not a valid) model\b|model \S+ (does not exist|not found)"
_MODERATED = (
    r"moderat|flagged|content.(filter|policy|management)|safety system|inappropriate"
    r"|data.?inspection|prohibited.content"
)
_TOO_MANY_IMAGES = (
    r"too many (images|media)|too much media|number of (\w+ )?images"
    r"|(most|maximum|up to|than|limit)\D{0,20}\d+ image|images\D{0,20}(limit|maximum|exceed)"
)
_BODY_TOO_LARGE = r"(entity|payload|body)( size| is)? (too large|exceed)|max bytes to request body"
_TOO_LONG = r"context|too long|request too large|input (length|token count)"
_CONTEXT_LIMITS = (
    r"(?:context (?:length|size|window)|tokens allowed)\D{0,20}(\d[\d,]{2,})",
    r"> (\d{3,}) maximum",
    r"\bLimit:? (\d{3,})",
    r"should be \[1, (\d{3,})\]",
)
_FIELD_LIMIT = (
    r"(?:at most|or equal to|<=|maximum(?: \w+){0,2}|between \d+ and|\[\d+,|max(?:imum)?:) ?(\d+)"
)
_OTHER_NAMES = {
    "n": r"""['"`]n['"`]|(?:^|: )n\b|\bn (must|should|is)|n_cmpl|candidate.?count""",
    "reasoning_effort": r"reasoning.effort|thinking",
    "response_format": r"response_format|json.(schema|mode)",
}


@dataclass(frozen=True)
class Refusal:
    """An error that a server answered with."""

    kind: Kind
    status: int
    message: str
    param: str = ""
    """The field at fault, if the server gave it apart from the message."""

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}"

    def named_field(self, sent: Collection[str]) -> str | None:
        """Return which of the fields that were sent it names first, if any."""
        if self.param in sent:
            return self.param
        found = [
            (match.start(), name)
            for name in sent
            if (match := re.search(_OTHER_NAMES.get(name, rf"\b{re.escape(name)}\b"), self._folded))
        ]
        return min(found)[1] if found else None

    def field_limit(self) -> int | None:
        """Return the largest value that it says a field may have."""
        match = re.search(_FIELD_LIMIT, self._folded)
        return int(match[1]) if match else None

    def context_limit(self) -> int | None:
        """Return the most tokens that it says a request may have."""
        matches = (re.search(pattern, self.message, re.I) for pattern in _CONTEXT_LIMITS)
        return next((int(match[1].replace(",", "")) for match in matches if match), None)

    def image_limit(self, sent: int) -> int:
        """Return the most images that it says a request may have, or else half of those sent."""
        numbers = map(int, re.findall(r"(?<![\w.-])\d+\b(?!\.\d)", self.message))
        return max((number for number in numbers if 0 < number < sent), default=sent // 2)

    @property
    def _folded(self) -> str:
        return self.message.lower()


def read_refusal(status: int, body: str) -> Refusal:
    """Classify an error response. For an error inside a 200, its own code is the status."""
    error = _error_object(body)
    if status == 200:
        code = str(error.get("code"))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else 502
    message = str(error.get("message") or body)
    with suppress(KeyError, TypeError):  # OpenRouter puts the provider's own error here.
        message += f" {error['metadata']['raw']}"
    message = " ".join(without_control_characters(message).split())[:500]
    return Refusal(_kind(status, message, body), status, message, str(error.get("param") or ""))


def _kind(status: int, message: str, body: str) -> Kind:
    def says(pattern: str, text: str = message) -> bool:
        return re.search(pattern, text, re.I) is not None

    if status == 402 or says(_NO_CREDIT, body):
        return "credit"
    if status == 401 or (status < 429 and says(_WRONG_KEY, body)):
        return "key"
    if status == 429 and says("request too large"):
        return "context"
    if status == 429 and says(_NO_QUOTA, body):
        return "quota"
    if status in (408, 429) or status >= 500:
        return "busy"
    if status not in (400, 403, 413, 422) or says(_UNKNOWN_MODEL):
        return "model"
    if says(_MODERATED, body):
        return "moderated"
    if says("could not finish the message"):
        return "cut_off"
    if says(_TOO_MANY_IMAGES):
        return "images"
    # Some providers also answer 413 to too many tokens.
    if says(_BODY_TOO_LARGE) or (status == 413 and not (says(_TOO_LONG) and says("token|context"))):
        return "body_size"
    return "context" if says(_TOO_LONG) else "request"


def _error_object(body: str) -> dict[str, Any]:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        parsed = json.loads(body)
        parsed = parsed[0] if isinstance(parsed, list) else parsed  # Gemini sends a list.
        error = parsed.get("error") or (parsed.get("choices") or [{}])[0].get("error") or parsed
        return error if isinstance(error, dict) else {"message": error}
    return {}


class RefusalError(Exception):
    """A server answered with an error that waiting will not clear."""

    def __init__(self, url: str, refusal: Refusal) -> None:
        super().__init__(f"{url}: {refusal}")
        self.url, self.refusal = url, refusal


class TransientError(Exception):
    """The same request may succeed later, or at another URL. Status 0 means no response."""

    def __init__(self, message: str, status: int = 0, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after_s = status, retry_after_s
