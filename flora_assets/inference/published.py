"""What providers publish about their models, for estimates before a server has been examined."""

import math
import re
from collections.abc import Callable

from flora_assets.config.schema import Model
from flora_assets.inference.profile import ServerProfile, TokenCounts
from flora_assets.inference.registry import PROVIDERS

_TIME_LABEL_TOKENS, _REASONING_ROOM = 6, 2048


def _patches(side: int, multiplier: float) -> Callable[[int, int], float]:
    return lambda width, height: math.ceil(width / side) * math.ceil(height / side) * multiplier


def _tiles(side: int, base: int, each: int) -> Callable[[int, int], float]:
    return lambda width, height: base + _patches(side, each)(width, height)


# The tokens of an image of the sizes that Flora sends. The first name that matches counts.
_IMAGE_RULES = {
    r"gpt-4o-mini": _tiles(512, 2833, 5667),
    r"gpt-4\.1-mini": _patches(32, 1.62),
    r"gpt-4": _tiles(512, 85, 170),
    r"gpt-5(\.1)?($|-\d|-chat)": _tiles(512, 70, 140),
    r"gpt-\d": _patches(32, 1.2),
    r"gemini-2": _tiles(768, 0, 258),
    r"gemini": lambda width, height: 1120,
    r"claude": _patches(28, 1),
    r"qwen": _patches(32, 1),
}


class _PublishedCounts(TokenCounts):
    rule: str

    def image(self, width: int, height: int) -> float:
        return _IMAGE_RULES[self.rule](width, height) + _TIME_LABEL_TOKENS


def published_profile(model: Model) -> ServerProfile | None:
    """Return what a hosted model's server should take. None if Flora knows no rule for it."""
    name = model.name.rpartition("/")[2].lower()
    rule = next((pattern for pattern in _IMAGE_RULES if re.match(pattern, name)), None)
    hosted = (each for each in PROVIDERS.values() if model.url and each.is_at(model.url[0]))
    # Anyone can serve Qwen, but only a gateway or its seller can serve the others.
    provider = next(hosted, None if rule == "qwen" else PROVIDERS["compatible"])
    if not (rule and provider and model.url):
        return None
    return ServerProfile(
        server=provider.name,
        max_images=provider.max_images,
        reasoning_room=0 if name.startswith(("gpt-4", "qwen")) else _REASONING_ROOM,
        tokens=_PublishedCounts(per_request=7, per_character=0.25, rule=rule),
    )
