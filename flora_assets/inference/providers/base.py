"""What a kind of model server declares and does. The defaults are OpenAI's chat API."""

import os
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar
from urllib.parse import urlsplit

from flora_assets.config.schema import Model
from flora_assets.inference.completion import read_samples, read_usage
from flora_assets.inference.profile import ServerProfile
from flora_assets.inference.refusals import Refusal, read_refusal
from flora_assets.inference.registry import PROVIDERS
from flora_assets.inference.request import Answer, Request
from flora_assets.video.frame_plan import Jpegs

Json = dict[str, Any]
MAX_TOKENS_FIELDS = ("max_tokens", "max_completion_tokens")
CACHE_OPTIONS = "prompt_cache_options"


@dataclass(frozen=True)
class ServerInfo:
    """What a server shows about itself without being asked a question."""

    url: str
    card: Json = field(default_factory=dict)
    """The model's entry in `/models`, or else the first entry."""
    has_ollama_routes: bool = False


class Provider:
    """Translates between Flora's requests and one kind of server's JSON."""

    name: ClassVar[str]
    """Its name as `api` under `[models]`."""
    title: ClassVar[str] = "an OpenAI-compatible server"
    """What messages call it."""
    hosts: ClassVar[tuple[str, ...]] = ()
    """The domains that it is recognized by."""
    key_env: ClassVar[str | None] = None
    """Its usual variable for the key. It is read only for a URL in `hosts`."""
    is_self_hosted: ClassVar[bool] = False
    """If true, list prices do not apply to it."""
    takes_video: ClassVar[bool] = False
    takes_grammar: ClassVar[bool] = False
    """Whether it enforces an answer's regular expression, and not only its JSON schema."""
    max_images: ClassVar[int | None] = None
    """Its documented limit for one request."""
    max_tokens_field: ClassVar[str] = "max_completion_tokens"
    default_effort: ClassVar[str | None] = "low"
    """The `reasoning_effort` to send if the settings give none."""
    larger_context: ClassVar[str] = "Give the server a larger context, or use another model."
    """How to make it take longer requests."""
    remedies: ClassVar[Mapping[str, str]] = {}
    """For errors that every request would meet: a regular expression, and what to do."""

    def __init__(self, model: Model, profile: ServerProfile | None = None) -> None:
        self.model, self.profile = model, profile or ServerProfile()

    @classmethod
    def is_at(cls, url: str) -> bool:
        """Return whether a URL is in one of its domains."""
        host = f".{urlsplit(url).hostname}"
        return any(host.endswith(f".{domain}") for domain in cls.hosts)

    @classmethod
    def recognizes(cls, server: ServerInfo) -> bool:
        """Return whether a server is of this kind."""
        return cls.is_at(server.url)

    def encode(self, request: Request, jpegs: Jpegs) -> Json:
        """Return the body of a chat completion request."""
        fields = self.adjustable_fields(request)
        limits = self.profile.field_limits
        system = [{"role": "system", "content": request.system}] if request.system else []
        return {
            "model": self.model.name,
            "messages": [*system, {"role": "user", "content": list(self.content(request, jpegs))}],
            **{name: min(v, limits[name]) if name in limits else v for name, v in fields.items()},
            **self.configured_fields(),
        }

    def adjustable_fields(self, request: Request) -> Json:
        """Return the fields that Flora chose, and may leave out if the server refuses them."""
        left_out = {*self.model.omit, *self.profile.refused_fields}
        names = (self.max_tokens_field, *MAX_TOKENS_FIELDS)
        limit_field = next(name for name in names if name not in left_out)
        fields: Json = {"temperature": request.temperature, "seed": request.seed}
        fields |= {"n": request.samples, limit_field: request.max_tokens}
        fields |= self.own_fields(request)
        if self.default_effort:
            fields["reasoning_effort"] = self.default_effort
        # No two requests start alike, so writing them to the cache is only a surcharge.
        if bills_cache_writes(self.model.name) or self.name == "azure":
            fields[CACHE_OPTIONS] = {"mode": "explicit"}
        if request.logprobs and left_out.isdisjoint(("logprobs", "top_logprobs")):
            fields |= {"logprobs": True, "top_logprobs": 20}
        left_out.update(self.configured_fields())
        return {name: value for name, value in fields.items() if name not in left_out}

    def configured_fields(self) -> Json:
        """Return the fields that the settings ask for, which are always sent."""
        named = self.model.model_dump(include={"reasoning_effort", "service_tier"})
        return {name: value for name, value in named.items() if value} | self.model.extra_body

    def content(self, request: Request, jpegs: Jpegs) -> Iterator[Json]:
        """Yield the parts of the user's message."""
        for part in request.as_images(jpegs):
            if isinstance(part, str):
                yield {"type": "text", "text": part}
            else:
                url = f"data:image/jpeg;base64,{b64encode(part).decode()}"
                yield {"type": "image_url", "image_url": {"url": url}}

    def own_fields(self, request: Request) -> Json:
        """Return the fields that differ between kinds of server, such as the answer's format."""
        if not (self.model.constrain and (schema := request.answer_format.json_schema)):
            return {}
        named = {"name": "answer", "strict": True, "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": named}}

    def chat_url(self, base_url: str) -> str:
        """Return where requests are posted."""
        return f"{base_url}/chat/completions"

    def to_native(self, body: Json) -> Json:
        """Return a chat completion request as `chat_url` takes it."""
        return body

    def from_native(self, body: Json) -> Json:
        """Return a response from `chat_url` as a chat completion."""
        return body

    def decode(self, body: Json) -> Answer:
        """Read the samples and the token counts from a response, or raise `ValueError`."""
        return replace(read_usage(body), samples=read_samples(body))

    def classify(self, status: int, body: str) -> Refusal:
        """Read what kind of error a response is."""
        return read_refusal(status, body)

    def remedy(self, message: str) -> str | None:
        """Return the entry of `remedies` that matches an error's message, if any."""
        matches = (fix for sign, fix in self.remedies.items() if re.search(sign, message, re.I))
        return next(matches, None)


def bills_cache_writes(name: str) -> bool:
    """Return whether a model is one of OpenAI's that bill for writing a prompt to their cache."""
    return bool(re.search(r"\bgpt-(5\.[6-9]|[6-9])", name.lower()))


def provider_for(model: Model, profile: ServerProfile | None = None) -> Provider:
    """Return the provider that a model's `api` names."""
    return PROVIDERS[model.api](model, profile)


def recognized_provider(model: Model, profile: ServerProfile) -> Provider:
    """Return the provider that recognized the server, whose remedies are the ones that apply."""
    name = profile.server if profile.server in PROVIDERS else model.api
    return PROVIDERS[str(name)](model, profile)


def key_variable(model: Model) -> str:
    """Return the environment variable that holds a model's key."""
    if model.api_key_env != Model().api_key_env or os.environ.get(model.api_key_env):
        return model.api_key_env
    # A provider's own variable is sent to that provider's hosts only.
    at_provider = (each for each in PROVIDERS.values() if all(map(each.is_at, model.url)))
    return next((each.key_env for each in at_provider if each.key_env), model.api_key_env)
