"""What a kind of model server declares and does. The defaults are OpenAI's chat API."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from flora_assets.config.schema import Model
from flora_assets.inference.request import Answer, Request, Sample, Token
from flora_assets.registry import PROVIDERS
from flora_assets.video.frame_plan import Jpegs

Json = dict[str, Any]
_COMMON_REMEDIES = {
    r"\b(temperature|seed|logprobs)\b|['\"`]n['\"`]": "List that field in omit, under [models].",
    r"structured_outputs|response_format": "Set constrain = false under [models].",
}


class Provider:
    """Translates between Flora's requests and one kind of server's JSON."""

    name: ClassVar[str]
    """Its name as `api` under `[models]`."""
    takes_video: ClassVar[bool] = False
    max_tokens_field: ClassVar[str] = "max_completion_tokens"
    remedies: ClassVar[Mapping[str, str]] = {}
    """What to tell the user, by a regular expression for the server's error message."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def encode(self, request: Request, jpegs: Jpegs) -> Json:
        """Return the body of a chat completion request."""
        omit = self.model.omit
        optional = {"temperature": request.temperature, "seed": request.seed, "n": request.samples}
        body: Json = {
            "model": self.model.name,
            "messages": [{"role": "user", "content": list(self.content(request, jpegs))}],
            **{name: value for name, value in optional.items() if name not in omit},
            self.max_tokens_field: request.max_tokens,
            **self.own_fields(request),
        }
        if request.logprobs and "logprobs" not in omit:
            body |= {"logprobs": True, "top_logprobs": 20}
        return body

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

    def decode(self, body: Json) -> Answer:
        """Read the samples and the token counts from a response."""
        usage = body.get("usage") or {}
        samples = tuple(map(_sample, body["choices"]))
        if not samples:
            raise ValueError("no choices")
        return Answer(samples, usage.get("prompt_tokens"), usage.get("completion_tokens"))

    def remedy(self, status: int, message: str) -> str | None:
        """Return how to fix an error that every request would meet. None if it is this one's."""
        if status in (401, 403):
            return f"Put the server's key in the environment variable {self.model.api_key_env}."
        if status not in (400, 413, 422):
            return None
        remedies = {**self.remedies, **_COMMON_REMEDIES}.items()
        return next((fix for sign, fix in remedies if re.search(sign, message, re.I)), None)


def provider_for(model: Model) -> Provider:
    """Return the provider that a model's `api` names."""
    return PROVIDERS[model.api](model)


def _sample(choice: Json) -> Sample:
    message = choice["message"]
    entries = (choice.get("logprobs") or {}).get("content") or []
    return Sample(
        text=_storable(message.get("content")),
        finished=choice.get("finish_reason") in ("stop", None),
        reasoning=_storable(message.get("reasoning") or message.get("reasoning_content")) or None,
        tokens=tuple(map(_token, entries)),
    )


def _token(entry: Json) -> Token:
    has_digit = any(character.isdigit() for character in entry["token"])
    top = (entry.get("top_logprobs") or []) if has_digit else []
    # Under a grammar the list is padded with junk at -9999.
    likely = {_storable(t["token"]): t["logprob"] for t in top if t["logprob"] > -9999}
    return Token(_storable(entry["token"]), likely)


def _storable(text: str | None) -> str:
    """JSON can carry half a surrogate pair, which Arrow cannot."""
    return (text or "").encode(errors="replace").decode()
