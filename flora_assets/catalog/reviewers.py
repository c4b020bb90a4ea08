"""Keeping sign-in tokens out of reviewers' names. An earlier release could store one as a name."""

import re
from collections.abc import Mapping
from hashlib import md5

from flora_assets.lake.history import overwrite_text
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.store import Lake


def looks_like_token(name: str) -> bool:
    """Return whether a name is a long run of letters and digits, such as `openssl rand` makes."""
    is_random = len(re.findall(r"[A-Za-z]\d|\d[A-Za-z]", name)) >= 3
    return is_random and bool(re.fullmatch(r"[\w+/=-]{16,}", name))


def scrub_tokens(lake: Lake, tokens: Mapping[str, str]) -> None:
    """Replace each token with its reviewer's name, or with a stand-in if that is not known."""
    stored = {n for t in (REVIEWS, REVIEWS.kept_versions()) for n in lake.read(t)["reviewer"] if n}
    names = {name: _stand_in(name) for name in stored - set(tokens) if looks_like_token(name)}
    names |= {old: name for name, token in tokens.items() for old in (token, _stand_in(token))}
    if found := {old: new for old, new in names.items() if old in stored}:
        overwrite_text(lake, REVIEWS, "reviewer", found)


def _stand_in(token: str) -> str:
    return f"reviewer {md5(token.encode(), usedforsecurity=False).hexdigest()[:6]}"
