"""Checking that vLLM takes requests as they are meant. Many wrong set-ups still get a 200."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from flora_assets.config.schema import Model
from flora_assets.inference.answer_format import AnswerFormat
from flora_assets.inference.frame_check import BLANK_HZ, blank_frames
from flora_assets.inference.providers.base import key_variable, provider_for
from flora_assets.inference.providers.vllm import GIVE_LOGPROBS, KEEP_FRAMES
from flora_assets.inference.request import GREETING, Request, Sample
from flora_assets.inference.server import Server

Status = Literal["ok", "failed", "unknown"]

_FRAMES, _SIDE = 64, 64
# No model would give this answer unless it were constrained to.
_CONSTRAINED = replace(GREETING, answer_format=AnswerFormat("Flora: [1-5]"))


@dataclass(frozen=True)
class ServerCheck:
    """The result of one check."""

    check: str
    status: Status
    detail: str
    url: str = ""


class _UnansweredError(Exception):
    def __init__(self, status: Status, detail: str) -> None:
        self.status, self.detail = status, detail


@dataclass
class Preflight:
    """The checks of one URL, for requests like these."""

    server: Server
    url: str
    requests: Sequence[Request]
    _context: int | None = None

    @property
    def model(self) -> Model:
        """The model that the server should serve."""
        return self.server.model

    async def run(self, *, only_vllm: bool = False) -> list[ServerCheck]:
        """Run the checks that the requests need.

        With `only_vllm`, stop if the model list is not vLLM's: a gateway lacks the other routes.
        """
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
        needs_logprobs = "logprobs" not in model.omit and any(r.logprobs for r in requests)
        checks = [
            ("context", self._fits, True),
            ("frames", self._keeps_frames, any(r.is_sent_as_video(model) for r in requests)),
            ("constraints", self._constrains, model.constrain),
            ("logprobs", self._gives_logprobs, needs_logprobs),
            ("thinking", self._thinks, any(r.thinking for r in requests)),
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
        status, said = await self.server.http.try_once(url, body)
        if status == 200:
            return said
        remedy = provider_for(self.model).remedy(said) if status in (400, 413, 422) else None
        if status in (401, 403):
            remedy = f"Put the server's key in the environment variable {key_variable(self.model)}."
        if remedy:
            raise _UnansweredError("failed", f"{remedy} It says: {said}")
        detail = f"{url}: HTTP {status}: {said}" if status else f"{url}: {said}"
        raise _UnansweredError("unknown", detail)

    async def _is_there(self) -> bool:
        return bool((await self.server.http.try_once(f"{self.url}/models"))[0])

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
        body = provider_for(self.model).encode(*blank_frames(_FRAMES, _SIDE, _SIDE))
        kept = ("model", "messages", "media_io_kwargs", "chat_template_kwargs")
        root = self.url.removesuffix("/v1")
        tokens = (await self._ask(f"{root}/tokenize", {key: body[key] for key in kept}))["tokens"]
        said = await self._ask(f"{root}/detokenize", {"model": self.model.name, "tokens": tokens})
        labels = [float(time) for time in re.findall(r"<([\d.]+) seconds>", said["prompt"])]
        if not labels:
            raise _UnansweredError("unknown", "this model's prompts show no times")
        middles = [(frame + 0.5) / BLANK_HZ for frame in range(0, _FRAMES, 2)]
        seen = f"{2 * len(labels)} of {_FRAMES} frames, from {labels[0]} to {labels[-1]} s"
        if len(labels) == len(middles) and all(
            abs(label - middle) < 0.06 for label, middle in zip(labels, middles, strict=True)
        ):
            return True, f"the model gets {seen}"
        return False, (f"the model gets {seen}, not 0.1 to 15.6. {KEEP_FRAMES}")

    async def _constrains(self) -> tuple[bool, str]:
        if re.fullmatch(_CONSTRAINED.answer_format.regex, (await self._sample(_CONSTRAINED)).text):
            return True, "an answer kept to its pattern"
        return False, (
            "an answer ignored its pattern. Start vLLM 0.35 with --reasoning-parser qwen3, "
            "or set constrain = false under [models]."
        )

    async def _gives_logprobs(self) -> tuple[bool, str]:
        if (await self._sample(replace(_CONSTRAINED, logprobs=True))).tokens:
            return True, "an answer came with them"
        return False, f"an answer came without them. {GIVE_LOGPROBS}"

    async def _thinks(self) -> tuple[bool, str]:
        await self._sample(replace(_CONSTRAINED, thinking=True))
        return True, "it takes a thinking budget"

    async def _sample(self, request: Request) -> Sample:
        provider = provider_for(self.model)
        response = await self._ask(f"{self.url}/chat/completions", provider.encode(request, []))
        answer = provider.decode(response)
        # These are sent before every step, so they are recorded only if they cost something.
        if self.model.cost(1, 1):
            with self.server.caller.meter(request) as record:
                record(answer)
        return answer.samples[0]
