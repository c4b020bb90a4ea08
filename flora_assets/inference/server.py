"""The `server` backend: asks an OpenAI-style server, and learns from what it refuses."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import TYPE_CHECKING

from pydantic import ValidationError
from pydantic_core import to_json

from flora_assets.config.schema import Model
from flora_assets.errors import (
    FieldRefusedError,
    NoCreditError,
    QuotaError,
    ServerError,
    ServerLimitError,
    WrongKeyError,
)
from flora_assets.inference.capacity import LARGER_BODY, fewer_pixels
from flora_assets.inference.completion import billed_usage, finish_reasons
from flora_assets.inference.profile import BodyLimit, ServerProfile
from flora_assets.inference.providers.base import (
    MAX_TOKENS_FIELDS,
    Json,
    key_variable,
    provider_for,
    recognized_provider,
)
from flora_assets.inference.refusals import Refusal, RefusalError, TransientError
from flora_assets.inference.registry import takes_video
from flora_assets.inference.request import GREETING, Answer, RefusedError, Request, Sample
from flora_assets.video.frame_plan import Jpegs

if TYPE_CHECKING:
    from flora_assets.inference.http_client import HttpClient

_MAX_LISTED_MODELS = 30

Meter = Callable[[Request], AbstractContextManager[Callable[[Answer], object]]]
"""Checks that a preflight request fits the spending cap, and yields what records its answer."""


@dataclass(frozen=True)
class Caller:
    """What a connection needs from the run that uses it."""

    profile: ServerProfile = field(default_factory=ServerProfile)
    meter: Meter = lambda request: nullcontext(lambda answer: None)
    overloaded: Callable[[], None] = lambda: None
    warn: Callable[[str], None] = lambda message: None


@asynccontextmanager
async def connect_server(model: Model, caller: Caller) -> AsyncIterator["Server"]:
    """Yield a connection to a model's URLs."""
    from flora_assets.inference.http_client import open_http  # aiohttp imports slowly.

    provider = recognized_provider(model, caller.profile)
    async with open_http(provider, caller.overloaded, caller.warn) as http:
        yield Server(model, http, caller)


class Server:
    """Raises `RefusedError` if one request is at fault, and `ServerError` if all would fail."""

    def __init__(self, model: Model, http: "HttpClient", caller: Caller) -> None:
        self.model, self.http, self.caller, self.profile = model, http, caller, caller.profile

    async def answer(self, request: Request, jpegs: Jpegs) -> Answer:
        """Ask the model, leaving out each field that it turns out to refuse."""
        sent_at = time.monotonic()
        try:
            return await self._answer(request, jpegs)
        except TransientError as error:
            # Otherwise one request that breaks the server would hold up its batch for ever.
            if error.status in (200, 500, 502) and await self.answers_greeting():
                status = "bad_response" if error.status == 200 else "refused"
                raise RefusedError(f"this request alone fails, at {error}", status) from None
            if error.status == 429:
                raise QuotaError(
                    f"{error}\nIt is still rate limited after {time.monotonic() - sent_at:.0f} s. "
                    "Run again later, or lower in_flight under [models]: no answer is lost."
                ) from None
            raise ServerError(
                f"{self.model.name} is not answering at {error}. "
                "If it cannot be reached, check the URL (--server). No answer so far is lost."
            ) from None

    async def preflight(self, request: Request, jpegs: Jpegs) -> Answer:
        """Ask a question about the server itself. Its cost is recorded like any other."""
        with self.caller.meter(request) as record:
            try:
                answer = await self.answer(request, jpegs)
            except RefusedError as error:
                if error.usage:
                    record(error.usage)
                raise
            record(answer)
        return answer

    async def refuses_greeting(self) -> bool:
        """Return whether even a request without frames is refused."""
        try:
            await self._greet()
        except RefusalError as error:
            return error.refusal.kind in ("request", "context", "images", "body_size", "moderated")
        except ValueError:
            return True
        except (TransientError, RefusedError):
            return False
        return False

    async def _answer(self, request: Request, jpegs: Jpegs) -> Answer:
        # A field is remembered as refused only once the request has worked without it.
        provider = provider_for(self.model, self.profile.model_copy(deep=True))
        while True:
            body = to_json(provider.to_native(provider.encode(request, jpegs)))
            try:
                response = await self.http.complete(body, self.model.patience_s)
                break
            except RefusalError as error:
                if error.refusal.kind == "cut_off":  # OpenAI reports some cut-offs as errors.
                    return Answer((Sample("", finished=False),), None, request.max_tokens)
                if error.refusal.kind == "body_size":
                    raise self._explain_body_size(error, request, len(body)) from None
                fields = provider.adjustable_fields(request)
                if provider.takes_video or not _adjust(provider.profile, error.refusal, fields):
                    raise await self._explain(error, request, fields) from None
        self.profile.refused_fields |= provider.profile.refused_fields
        self.profile.field_limits |= provider.profile.field_limits
        return self._decode(response)

    def _decode(self, response: Json) -> Answer:
        usage = billed_usage(response)
        if any(str(each).startswith("content_filter") for each in finish_reasons(response)):
            raise RefusedError("the provider's content filter withheld it", "moderated", usage)
        try:
            return provider_for(self.model).decode(response)
        except ValueError as error:
            if isinstance(error, ValidationError):
                problem = "{loc}: {msg}".format(**error.errors()[0])
            else:
                problem = str(error)
            message = f"the response is not a usable chat completion: {problem}"
            raise RefusedError(message, "bad_response", usage) from None

    async def answers_greeting(self, size: int = 0) -> bool:
        """Return whether a request without frames is answered, if padded to `size` bytes."""
        try:
            await self._greet(size)
        except (TransientError, RefusalError, RefusedError, ValueError):
            return False
        return True

    async def _greet(self, size: int = 0) -> None:
        provider = provider_for(self.model, self.profile)
        fields = provider.adjustable_fields(GREETING)
        body = {name: fields[name] for name in MAX_TOKENS_FIELDS if name in fields}
        body |= {"model": self.model.name, "messages": [{"role": "user", "content": "Hello."}]}
        with self.caller.meter(GREETING) as record:
            # Spaces after the JSON take no tokens.
            padded = to_json(provider.to_native(body)).ljust(size)
            record(provider.decode(await self.http.complete(padded, 0)))

    def _explain_body_size(self, error: RefusalError, request: Request, size: int) -> Exception:
        """Plan for half of a refused request's pixels, since such a refusal states no limit."""
        message = f"a request of {size:,} bytes is too large: {error.refusal}"
        pixels, known = fewer_pixels(request), self.profile.body_limit
        can_be_suited = self.profile.server and not takes_video(self.model)
        if can_be_suited and request.frame_plans and (not known or pixels < known.pixels):
            self.profile.body_limit = BodyLimit(refused_bytes=size, pixels=pixels)
            return ServerLimitError(f"{error.url}: {message}\n{LARGER_BODY}")
        return RefusedError(
            f"{LARGER_BODY} Or lower max_frames or max_pixels under [models], since {message}"
        )

    async def _explain(self, error: RefusalError, request: Request, fields: Json) -> Exception:
        """Return the exception for a refusal, with the remedy for this server."""
        refusal, provider = error.refusal, recognized_provider(self.model, self.profile)
        if refusal.kind == "credit":
            return NoCreditError(f"{error}\nThe account has no credit. Add some, then run again.")
        if refusal.kind == "quota":
            return QuotaError(
                f"{error}\nThe account's quota is used up. Check its plan and billing, or run "
                "again when the quota resets: no answer is lost."
            )
        if refusal.kind == "model":
            return ServerError(f"{error}\n{await self._served_models(error.url)}")
        if refusal.kind == "moderated":
            return RefusedError(str(refusal), "moderated")
        if refusal.kind != "key" and (remedy := provider.remedy(refusal.message)):
            return ServerError(f"{error}\n{remedy}")
        configured = provider_for(self.model).configured_fields()
        if refusal.kind == "request" and (name := refusal.named_field(configured)):
            return FieldRefusedError(f"{error}\nIt refuses {name}, which is set under [models].")
        if refusal.kind == "key" or (refusal.status == 403 and not refusal.named_field(fields)):
            return WrongKeyError(
                f"{error}\nPut the server's key in the environment variable "
                f"{key_variable(self.model)}, and check that it may use {self.model.name}."
            )
        if refusal.kind == "request":
            return RefusedError(str(refusal))
        advice = f" {provider.larger_context}" if refusal.kind == "context" else ""
        if not takes_video(self.model) and _learn_limit(self.profile, refusal, request):
            return ServerLimitError(f"{error}{advice}")
        return RefusedError(f"{refusal}{advice} A lower max_frames under [models] may help.")

    async def _served_models(self, url: str) -> str:
        name, served = self.model.name, []
        with suppress(LookupError, TypeError):
            _, listing = await self.http.try_once(f"{url}/models")
            served = [str(card["id"]).removeprefix("models/") for card in listing["data"]]
        if not served or name in served:
            return f"Check that the URL ends in /v1, and that it serves {name} (--model)."
        pull = f", or run `ollama pull {name}`" if self.profile.server == "ollama" else ""
        nearest = get_close_matches(name, served, _MAX_LISTED_MODELS, cutoff=0)
        more = f" and {len(served) - len(nearest)} more" if served[len(nearest) :] else ""
        return f"Asked for {name}; it serves {', '.join(nearest)}{more}. Set --model{pull}."


def _adjust(profile: ServerProfile, refusal: Refusal, fields: Json) -> bool:
    """Lower or drop the field that a refusal names. Return False if that is not possible."""
    if refusal.kind != "request" or not (name := refusal.named_field(fields)):
        return False
    limit = refusal.field_limit() if name in ("top_logprobs", *MAX_TOKENS_FIELDS) else None
    if limit and limit < int(profile.field_limits.get(name) or fields[name]):
        profile.field_limits[name] = limit
        return True
    if set(MAX_TOKENS_FIELDS) <= {name, *profile.refused_fields}:
        return False  # An answer without any limit could cost anything.
    profile.refused_fields.add(name)
    return True


def _learn_limit(profile: ServerProfile, refusal: Refusal, request: Request) -> bool:
    """Remember the limit that a refusal states. Return whether it is lower than was known."""
    images = request.image_sizes().total()
    if refusal.kind == "images" and images:
        limit = refusal.image_limit(images)
        if limit < (profile.max_images or images):
            profile.max_images = limit
            return True
    elif (context := refusal.context_limit()) and context < (profile.context or context + 1):
        profile.context = context
        return True
    return False
