"""What Flora has learned about a server, and how the lake remembers it."""

import math
from datetime import UTC, datetime

import numpy as np
import polars as pl
from pydantic import BaseModel

from flora_assets.config.schema import Model
from flora_assets.inference.request import Request
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import SERVERS


class TokenCounts(BaseModel):
    """How a server counts a prompt's tokens, as measured by preflight requests."""

    per_request: float
    per_character: float
    per_image: dict[str, float] = {}
    """By size, such as `320x240`. Each includes the time that is written before the image."""

    def text(self, request: Request) -> float:
        """Return the tokens of a request without its images."""
        return self.per_request + self.per_character * request.characters

    def image(self, width: int, height: int) -> float:
        """Return the tokens of an image: as measured, or in line with the measured sizes."""
        if measured := self.per_image.get(f"{width}x{height}"):
            return measured
        points = sorted(
            (math.prod(map(int, size.split("x"))), tokens)
            for size, tokens in self.per_image.items()
        )
        (first_pixels, first), (last_pixels, last) = points[0], points[-1]
        slope = max(0, last - first) / max(1, last_pixels - first_pixels)
        beyond = max(0, width * height - last_pixels)
        pixels, tokens = zip(*points, strict=True)
        return float(np.interp(width * height, pixels, tokens) + slope * beyond)

    def prompt(self, request: Request) -> float:
        """Return the tokens of a request whose frames are sent as images."""
        sizes = request.image_sizes()
        return self.text(request) + sum(self.image(*size) * n for size, n in sizes.items())


class BodyLimit(BaseModel):
    """What is known of a limit on the size of a request's body, such as a proxy's."""

    refused_bytes: int
    """The size of a body that was refused."""
    pixels: int
    """The most pixels that a request's images are planned to have together."""


class ServerProfile(BaseModel):
    """What one model on one server takes. It is updated in place as answers and refusals come."""

    server: str | None = None
    """The provider that recognized it. None until preflight has run."""
    keeps_settings: bool = False
    """Whether the model had answered before preflight ran. Then only limits change its requests."""
    refused_fields: set[str] = set()
    field_limits: dict[str, int] = {}
    """The largest value that it takes, for fields such as `top_logprobs`."""
    gives_logprobs: bool = True
    reasoning_room: int = 0
    """Tokens added to every answer's limit, if the model reasons before it answers."""
    max_images: int | None = None
    context: int | None = None
    """The most tokens that a request is known to fit in."""
    asks_for_context: bool = False
    """Whether each request asks for `context`, as Ollama's own API allows."""
    reserved_per_image: int = 0
    """The context that the server sets aside for an image, however few tokens it takes."""
    shutdown_date: str | None = None
    """When the server says that it will stop serving the model."""
    body_limit: BodyLimit | None = None
    tokens: TokenCounts | None = None
    """None if frames are sent as video, or if the server's counts do not follow the prompt."""

    token_ratio: float | None = None
    """The largest ratio so far of the model's count of a prompt's tokens to the estimate."""

    @property
    def has_limits(self) -> bool:
        """Whether any limit on the size of a request is known."""
        return bool(self.context or self.max_images or self.body_limit)

    def prompt_tokens(self, request: Request, model: Model) -> int:
        """Estimate a request's prompt tokens, by the server's own counts if they are known."""
        if self.tokens and not request.is_sent_as_video(model):
            return max(1, round(self.tokens.prompt(request)))
        return request.prompt_tokens(model)


def load_profile(lake: Lake, model: Model, *, at_any_url: bool = False) -> ServerProfile:
    """Return a model's stored profile, or an empty one.

    With `at_any_url`, a server that is not known yet gets the profile of the last one that served
    the model. So a new address alone makes no label stale.
    """
    if not model.url:
        return ServerProfile()
    is_here = pl.col("url") == " ".join(model.url)
    rows = lake.read(SERVERS, is_here | at_any_url, model=model.name).sort(is_here, "written_at")
    return ServerProfile.model_validate_json(rows["profile"][-1] if rows.height else "{}")


def save_profile(lake: Lake, model: Model, profile: ServerProfile) -> None:
    """Store a model's profile, unless it equals the stored one."""
    if model.url and profile != load_profile(lake, model):
        row = {"url": " ".join(model.url), "model": model.name, "written_at": datetime.now(UTC)}
        lake.append(SERVERS, [row | {"profile": profile.model_dump_json(exclude_defaults=True)}])
