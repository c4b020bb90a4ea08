"""Ollama. When a request is too long, it drops the oldest frames and still answers with a 200."""

from urllib.parse import urlsplit

from flora_assets.inference.providers.base import Json, Provider, ServerInfo

_DEFAULT_PORT = 11434
_OPTIONS = {
    "max_tokens": "num_predict",
    "temperature": "temperature",
    "seed": "seed",
    "top_p": "top_p",
}


class Ollama(Provider):
    """Ollama. Only its own API lets a request ask for a context, so that is used if need be."""

    name = "ollama"
    title = "Ollama"
    is_self_hosted = True
    max_tokens_field = "max_tokens"
    default_effort = "none"  # Most of its models treat any other effort as unlimited thinking.
    larger_context = (
        "Use a model with a longer context. Or, if a proxy hides Ollama's /api routes, start it "
        "with OLLAMA_CONTEXT_LENGTH=65536."
    )
    remedies = {
        r"missing data required for image|not support (vision|image|multimodal)": (
            "Choose a vision model, such as qwen3-vl:8b-instruct, with --model."
        )
    }

    @classmethod
    def recognizes(cls, server: ServerInfo) -> bool:
        return (
            server.has_ollama_routes
            or server.card.get("owned_by") in ("library", "ollama")
            or urlsplit(server.url).port == _DEFAULT_PORT
        )

    def chat_url(self, base_url: str) -> str:
        if not self._is_native:
            return super().chat_url(base_url)
        return f"{base_url.removesuffix('/v1')}/api/chat"

    def to_native(self, body: Json) -> Json:
        if not self._is_native:
            return body
        options = {option: body[field] for field, option in _OPTIONS.items() if field in body}
        effort = body.get("reasoning_effort")
        return {
            name: body[name] for name in ("model", "logprobs", "top_logprobs") if name in body
        } | {
            "messages": [each for message in body["messages"] for each in _by_part(message)],
            "options": options | {"num_ctx": self.profile.context} | body.get("options", {}),
            "format": body.get("response_format", {}).get("json_schema", {}).get("schema"),
            "think": effort and effort != "none",
            "stream": False,
        }

    def from_native(self, body: Json) -> Json:
        if not (self._is_native and isinstance(message := body.get("message"), dict)):
            return body
        choice = {
            "message": {"content": message.get("content"), "reasoning": message.get("thinking")},
            "finish_reason": body.get("done_reason") if body.get("done") else "length",
            "logprobs": {"content": body.get("logprobs")},
        }
        prompt, answer = body.get("prompt_eval_count"), body.get("eval_count")
        usage = {"prompt_tokens": prompt, "completion_tokens": answer}
        return {"model": body.get("model"), "choices": [choice], "usage": usage}

    @property
    def _is_native(self) -> bool:
        return self.profile.asks_for_context and self.model.api == self.name


def _by_part(message: Json) -> list[Json]:
    """A message's images all come before its text, so each part gets a message of its own."""
    if isinstance(message["content"], str):
        return [message]
    return [
        {"role": message["role"], "content": part.get("text", "")}
        | ({"images": [part["image_url"]["url"].partition(",")[2]]} if "image_url" in part else {})
        for part in message["content"]
    ]
