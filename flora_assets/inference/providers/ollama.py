"""Ollama. When a request is too long, it drops the oldest frames and still answers with a 200."""

from urllib.parse import urlsplit

from flora_assets.inference.providers.base import Provider, ServerInfo

_DEFAULT_PORT = 11434


class Ollama(Provider):
    """Ollama's OpenAI-compatible route."""

    name = "ollama"
    title = "Ollama"
    is_self_hosted = True
    max_tokens_field = "max_tokens"
    default_effort = "none"  # Most of its models treat any other effort as unlimited thinking.
    larger_context = (
        "Start Ollama with OLLAMA_CONTEXT_LENGTH=65536, or set num_ctx in the model's Modelfile."
    )
    remedies = {
        r"missing data required for image|not support (vision|image|multimodal)": (
            "Choose a vision model, such as qwen3-vl, with --model."
        )
    }

    @classmethod
    def recognizes(cls, server: ServerInfo) -> bool:
        return (
            server.has_ollama_routes
            or server.card.get("owned_by") in ("library", "ollama")
            or urlsplit(server.url).port == _DEFAULT_PORT
        )
