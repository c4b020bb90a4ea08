"""Finding out from a server's token counts whether the model got every frame."""

import asyncio
import io
from functools import lru_cache

from PIL import Image

from flora_assets.inference.profile import TokenCounts
from flora_assets.inference.providers.base import recognized_provider
from flora_assets.inference.request import GREETING, Answer, RefusedError, Request
from flora_assets.inference.server import Server
from flora_assets.video.canvas import Canvas
from flora_assets.video.clock import SECOND
from flora_assets.video.frame_plan import FramePlan, Jpegs

BLANK_HZ = 4
# How far the count of a prompt's text may be from its estimate, and that of each frame's time.
_TEXT_ERROR, _TIME_ERROR_TOKENS = 0.2, 1.5
_SMALLER_CONTEXT = 0.8


def blank_frames(count: int, width: int, height: int) -> tuple[Request, Jpegs]:
    """Return a greeting with this many gray frames before it."""
    times = tuple(index * SECOND // BLANK_HZ for index in range(count))
    parts = FramePlan(Canvas(width, height, ()), times, times), *GREETING.parts
    request = Request(parts, BLANK_HZ, GREETING.max_tokens, GREETING.answer_format)
    return request, [[_gray_jpeg(width, height)] * count]


async def measure_image(server: Server, counts: TokenCounts, width: int, height: int) -> float:
    """Ask the server how many tokens an image of this size takes."""
    request, jpegs = blank_frames(1, width, height)
    answer = await server.preflight(request, jpegs)
    return (answer.prompt_tokens or 0) - counts.text(request)


def missing_tokens(counts: TokenCounts, request: Request, answer: Answer) -> float:
    """Return how far the server's count falls short of the estimate, or 0 if within its error."""
    sizes = request.image_sizes()
    if not sizes or not answer.prompt_tokens:
        return 0
    smallest = min(counts.image(*size) for size in sizes)
    error = _TEXT_ERROR * counts.text(request) + _TIME_ERROR_TOKENS * sizes.total()
    missing = counts.prompt(request) - answer.prompt_tokens
    return missing if abs(missing) > max(0.6 * smallest, error) else 0


class FrameCheckedServer:
    """A server whose answers are rejected if it counted too few tokens for their frames."""

    def __init__(self, server: Server) -> None:
        self._server, self._measuring = server, asyncio.Lock()

    async def answer(self, request: Request, jpegs: Jpegs) -> Answer:
        """Ask the server, and raise a `RefusedError` if it dropped frames."""
        answer, profile = await self._server.answer(request, jpegs), self._server.profile
        counts = profile.tokens
        if not counts or request.is_sent_as_video(self._server.model):
            return answer
        if request.frame_plans and not (answer.prompt_tokens or answer.is_cut_off):
            self._server.caller.warn(
                f"{self._server.model.name} sent answers without a token count, so Flora cannot "
                "tell whether it got all of their frames."
            )
        if missing_tokens(counts, request, answer):
            try:
                await self._measure_sizes(counts, request)
            except RefusedError as error:
                message = f"its frames could not be counted: {error}"
                raise RefusedError(message, usage=answer) from None
        if missing_tokens(counts, request, answer) <= 0:
            return answer
        assert answer.prompt_tokens is not None
        # If the context is about what the request was planned for, this one is unusually long.
        is_new_limit = answer.prompt_tokens < _SMALLER_CONTEXT * (profile.context or float("inf"))
        remedy = recognized_provider(self._server.model, profile).larger_context
        raise RefusedError(
            f"the server dropped frames: it read {answer.prompt_tokens:,} of about "
            f"{counts.prompt(request):,.0f} tokens. {remedy}",
            "truncated",
            answer,
            is_new_limit=is_new_limit,
        )

    async def refuses_greeting(self) -> bool:
        """Return whether even a request without frames is refused."""
        return await self._server.refuses_greeting()

    async def _measure_sizes(self, counts: TokenCounts, request: Request) -> None:
        """Servers cut images into tiles, so an estimate between measured sizes may be wrong."""
        async with self._measuring:
            for width, height in request.image_sizes():
                if (size := f"{width}x{height}") not in counts.per_image:
                    tokens = await measure_image(self._server, counts, width, height)
                    if tokens < 1:
                        raise RefusedError("the server drops even a single one of them")
                    counts.per_image[size] = tokens


@lru_cache(maxsize=8)
def _gray_jpeg(width: int, height: int) -> bytes:
    Image.new("RGB", (width, height), "gray").save(jpeg := io.BytesIO(), "JPEG")
    return jpeg.getvalue()
