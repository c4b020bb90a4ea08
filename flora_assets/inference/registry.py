"""The providers that Flora knows, built in or from other packages."""

from typing import TYPE_CHECKING

from flora_assets.config.schema import Model
from flora_assets.core.registry import Registry

if TYPE_CHECKING:
    from flora_assets.inference.providers.base import Provider

PROVIDERS: "Registry[type[Provider]]" = Registry(
    "flora.providers",
    {
        "vllm": "flora_assets.inference.providers.vllm:Vllm",
        "llamacpp": "flora_assets.inference.providers.llamacpp:LlamaCpp",
        "ollama": "flora_assets.inference.providers.ollama:Ollama",
        "sglang": "flora_assets.inference.providers.sglang:Sglang",
        "openai": "flora_assets.inference.providers.hosted:OpenAI",
        "azure": "flora_assets.inference.providers.hosted:Azure",
        "gemini": "flora_assets.inference.providers.hosted:Gemini",
        "anthropic": "flora_assets.inference.providers.hosted:Anthropic",
        "openrouter": "flora_assets.inference.providers.hosted:OpenRouter",
        "dashscope": "flora_assets.inference.providers.hosted:DashScope",
        "compatible": "flora_assets.inference.providers.hosted:Compatible",
    },
)


def takes_video(model: Model) -> bool:
    """Return whether frames are sent to a model as video, not as images."""
    return model.transport == "video" and PROVIDERS[model.api].takes_video
