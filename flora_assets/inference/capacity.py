"""How many frames, of what size, fit in one request to a server."""

import math
from typing import Any

from flora_assets.config.schema import Model
from flora_assets.inference.profile import ServerProfile
from flora_assets.inference.providers.base import recognized_provider
from flora_assets.inference.registry import PROVIDERS, takes_video
from flora_assets.inference.request import Request

LARGER_BODY = (
    "Raise the limit on a request's size at the server or its proxy "
    "(in nginx, client_max_body_size)."
)
USUAL_FRAMES = 64
_FEWEST_FRAMES, _ENOUGH_FRAMES = 8, 32
_LOWEST_PIXEL_CAP = 65_536
_PIXEL_CAPS = (None, 262_144, 131_072, _LOWEST_PIXEL_CAP)
_LARGEST_FRAME_PIXELS = 524_288
_PROMPT_CHARACTERS, _ANSWER_TOKENS = 1600, 1000
_THINKING_TOKENS = 4096
"""Some of Ollama's models think whatever they are told, and not always in a greeting."""


def images_that_fit(profile: ServerProfile, pixels: int | None) -> float:
    """Return how many images of this size fit in one request, beside its text and its answer."""
    most = min(profile.max_images or math.inf, _images_in_body(profile, pixels))
    if not profile.context:
        return most
    image, rest = _tokens(
        profile,
        pixels,
        may_think=profile.asks_for_context and profile.context > 4 * _THINKING_TOKENS,
    )
    return max(0, min(most, (profile.context - rest) // image))


def context_needed(profile: ServerProfile, model: Model) -> int:
    """Return the context for a request with the usual frames, or as many as the settings give."""
    image, rest = _tokens(profile, model.max_pixels, may_think=True)
    return 1024 * math.ceil(((model.max_frames or USUAL_FRAMES) * image + rest) / 1024)


def _tokens(profile: ServerProfile, pixels: int | None, *, may_think: bool) -> tuple[float, float]:
    """Return the tokens of one image, and of all that is not images."""
    side, counts = math.isqrt(pixels or _LARGEST_FRAME_PIXELS), profile.tokens
    image = counts.image(side, side) if counts else side**2 / 32**2 + 8
    text = _PROMPT_CHARACTERS * (counts.per_character if counts else 0.25)
    image = max(image, profile.reserved_per_image)
    return image, text + _ANSWER_TOKENS + (_THINKING_TOKENS if may_think else 0)


def fewer_pixels(request: Request) -> int:
    """Return half of a request's pixels, but enough for the fewest and smallest frames."""
    # Planning counts even a tiny frame at the lowest cap.
    pixels = (max(_LOWEST_PIXEL_CAP, math.prod(size)) for size in request.image_sizes().elements())
    return max(sum(pixels) // 2, _FEWEST_FRAMES * _LOWEST_PIXEL_CAP)


def _images_in_body(profile: ServerProfile, pixels: int | None) -> float:
    limit = profile.body_limit
    return limit.pixels // (pixels or _LARGEST_FRAME_PIXELS) if limit else math.inf


def suited_model(model: Model, profile: ServerProfile) -> Model:
    """Return the model with the settings that its server needs. Those that were given stay."""
    if profile.server not in PROVIDERS:
        return model
    given, chosen = model.model_fields_set, dict[str, Any]()
    if "api" not in given:
        model = model.model_copy(update={"api": profile.server})
    if PROVIDERS[model.api].takes_video or (profile.keeps_settings and not profile.has_limits):
        return model
    caps = (model.max_pixels,) if "max_pixels" in given else _PIXEL_CAPS
    fitting = {cap: min(2048, images_that_fit(profile, cap)) for cap in caps}
    wanted = model.max_frames if "max_frames" in given else None
    # Shrink the frames only as far as that lets enough of them fit.
    enough = min(wanted or _ENOUGH_FRAMES, max(fitting.values()))
    chosen["max_pixels"] = next(cap for cap in caps if fitting[cap] >= enough)
    frames = min(USUAL_FRAMES, fitting[chosen["max_pixels"]])
    chosen["max_frames"] = wanted or max(2, int(frames) // 2 * 2)
    return model.model_copy(update={"transport": "images", **chosen})


def capacity_problem(model: Model, profile: ServerProfile, *, is_given: bool) -> str | None:
    """Return why a suited model's requests do not fit its server, and the remedy, or None."""
    if takes_video(model) or not profile.has_limits:
        return None
    fitting = images_that_fit(profile, model.max_pixels)
    if fitting >= ((model.max_frames or USUAL_FRAMES) if is_given else _FEWEST_FRAMES):
        return None
    provider = recognized_provider(model, profile)
    limit, remedy = "", "Use a model that takes more."
    if profile.body_limit and fitting == _images_in_body(profile, model.max_pixels):
        limit = f" in a request of under {profile.body_limit.refused_bytes:,} bytes"
        remedy = LARGER_BODY
    elif fitting != profile.max_images:
        limit = f" in its context of about {profile.context:,} tokens"
        remedy = provider.larger_context
    needed = (
        f"max_frames under [models] is {model.max_frames}. Lower that, or take it out."
        if is_given
        else f"Flora needs {_FEWEST_FRAMES}."
    )
    return (
        f"{model.name} on {provider.title} takes only {fitting:.0f} frames{limit}, "
        f"but {needed} {remedy}"
    )
