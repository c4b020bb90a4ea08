"""Whether a server will take these requests as they are meant. Much that is wrong gets a 200."""

import io
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from PIL import Image

from flora_assets.config.schema import Model
from flora_assets.inference.answer_format import AnswerFormat
from flora_assets.inference.providers.base import provider_for
from flora_assets.inference.providers.vllm import GIVE_LOGPROBS, KEEP_FRAMES
from flora_assets.inference.request import Request, Sample
from flora_assets.inference.server import Server
from flora_assets.video.canvas import Canvas
from flora_assets.video.clock import SECOND
from flora_assets.video.frame_plan import FramePlan

Status = Literal["ok", "failed", "unknown"]

_FRAMES, _HZ, _SIDE = 64, 4, 64
_TIMES = tuple(index * SECOND // _HZ for index in range(_FRAMES))
_VIDEO = Request(
    (FramePlan(Canvas(_SIDE, _SIDE, ()), _TIMES, _TIMES), "Describe it."),
    _HZ,
    8,
    AnswerFormat(".+"),
)
# No model would say this of its own accord.
_TRIAL = Request(("Say hello.",), None, 16, AnswerFormat("Flora: [1-5]"))


@dataclass(frozen=True)
class ServerCheck:
    check: str
    status: Status
    detail: str
    url: str = ""


class _UnansweredError(Exception):
    def __init__(self, status: Status, detail: str) -> None:
        self.status, self.detail = status, detail


@dataclass
class Preflight:
    model: Model
    server: Server
    url: str
    requests: Sequence[Request]
    _context: int | None = None

    async def findings(self, *, only_vllm: bool = False) -> list[ServerCheck]:
        """`only_vllm` spares others the trials: they may charge, or take names they do not list."""
        listed = await self._run("model", self._is_served)
        if only_vllm and self._context is None:
            reason = listed.detail if listed.status == "unknown" else "it does not answer as vLLM"
            return [ServerCheck("server", "unknown", reason, self.url)]
        if listed.status == "unknown" and not await self._is_there():
            detail = f"it cannot be reached, at {listed.detail}. Check the URL (--server)."
            return [ServerCheck("server", "failed", detail, self.url)]
        if listed.status == "failed":
            return [listed]
        model, requests = self.model, self.requests
        is_vllm = model.api == "vllm"
        checks = [
            ("context", self._fits, True),
            ("frames", self._keeps_frames, any(r.is_sent_as_video(model) for r in requests)),
            ("constraints", self._constrains, is_vllm and model.constrain),
            (
                "logprobs",
                self._gives_logprobs,
                "logprobs" not in model.omit and any(r.logprobs for r in requests),
            ),
            ("thinking", self._thinks, is_vllm and any(r.thinking for r in requests)),
        ]
        return [listed, *[await self._run(name, check) for name, check, due in checks if due]]

    async def _run(
        self, name: str, check: Callable[[], Awaitable[tuple[bool, str]]]
    ) -> ServerCheck:
        try:
            passed, detail = await check()
        except _UnansweredError as error:
            return ServerCheck(name, error.status, error.detail, self.url)
        except (KeyError, TypeError, ValueError, AttributeError):
            return ServerCheck(name, "unknown", "its answer is not in the expected form", self.url)
        return ServerCheck(name, "ok" if passed else "failed", detail, self.url)

    async def _ask(self, url: str, body: object = None) -> Any:
        status, said = await self.server.inquire(url, body)
        if status == 200:
            return said
        if remedy := provider_for(self.model).remedy(status, said):
            raise _UnansweredError("failed", f"{remedy} It says: {said}")
        raise _UnansweredError("unknown", f"{url}: {f'HTTP {status}: ' * bool(status)}{said}")

    async def _is_there(self) -> bool:
        return bool((await self.server.inquire(f"{self.url}/models"))[0])

    async def _is_served(self) -> tuple[bool, str]:
        cards = {card["id"]: card for card in (await self._ask(f"{self.url}/models"))["data"]}
        own = cards.get(self.model.name)
        # An adapter's card leaves the length to its parent's.
        lengths = (card.get("max_model_len") for card in (own or {}, *cards.values()))
        self._context = next(filter(None, lengths), None)
        if own:
            return True, f"{self.model.name} is served"
        return False, (
            f"Asked for {self.model.name}; it serves {', '.join(list(cards)[:10])}. "
            "Set --model, or start vLLM with --served-model-name."
        )

    async def _fits(self) -> tuple[bool, str]:
        needed = max(each.prompt_tokens(self.model) + each.max_tokens for each in self.requests)
        detail = f"the largest request takes about {needed:,} tokens"
        if self._context is None:
            raise _UnansweredError("unknown", f"{detail}, and it does not state its limit")
        detail += f" of {self._context:,}"
        if needed <= self._context:
            return True, detail
        return False, (
            f"{detail}. Start vLLM with --max-model-len {(needed * 21 // 20 // 1024 + 1) * 1024}, "
            "or lower max_pixels under [models]."
        )

    async def _keeps_frames(self) -> tuple[bool, str]:
        Image.new("RGB", (_SIDE, _SIDE)).save(jpeg := io.BytesIO(), "JPEG")
        body = provider_for(self.model).encode(_VIDEO, [[jpeg.getvalue()] * _FRAMES])
        kept = ("model", "messages", "media_io_kwargs", "chat_template_kwargs")
        root = self.url.removesuffix("/v1")
        tokens = (await self._ask(f"{root}/tokenize", {key: body[key] for key in kept}))["tokens"]
        said = await self._ask(f"{root}/detokenize", {"model": self.model.name, "tokens": tokens})
        labels = [float(time) for time in re.findall(r"<([\d.]+) seconds>", said["prompt"])]
        if not labels:
            raise _UnansweredError("unknown", "this model's prompts show no times")
        middles = [(time + SECOND / _HZ / 2) / SECOND for time in _TIMES[::2]]
        seen = f"{2 * len(labels)} of {_FRAMES} frames, from {labels[0]} to {labels[-1]} s"
        if len(labels) == len(middles) and all(
            abs(label - middle) < 0.06 for label, middle in zip(labels, middles, strict=True)
        ):
            return True, f"the model gets {seen}"
        return False, (
            f"the model gets {seen}, not 0.1 to 15.6. {KEEP_FRAMES} "
            'For another server, set transport = "images" under [models].'
        )

    async def _constrains(self) -> tuple[bool, str]:
        if re.fullmatch(_TRIAL.answer_format.regex, (await self._try(_TRIAL)).text):
            return True, "an answer kept to its pattern"
        return False, (
            "an answer ignored its pattern. Start vLLM 0.35 with --reasoning-parser qwen3, "
            "or set constrain = false under [models]."
        )

    async def _gives_logprobs(self) -> tuple[bool, str]:
        if (await self._try(replace(_TRIAL, logprobs=True))).tokens:
            return True, "an answer came with them"
        return False, f"an answer came without them. {GIVE_LOGPROBS}"

    async def _thinks(self) -> tuple[bool, str]:
        await self._try(replace(_TRIAL, thinking=True))
        return True, "it takes a thinking budget"

    async def _try(self, request: Request) -> Sample:
        body = provider_for(self.model).encode(request, [])
        return (
            provider_for(self.model)
            .decode(await self._ask(f"{self.url}/chat/completions", body))
            .samples[0]
        )
