"""Hosted APIs. Which fields each model refuses is learned from its errors, not listed here."""

from flora_assets.inference.providers.base import Provider


class Compatible(Provider):
    """Any server that no other provider recognizes."""

    name = "compatible"
    # A server that lacks the newer name may ignore it silently, and then answers have no limit.
    max_tokens_field = "max_tokens"


class _Hosted(Provider):
    larger_context = "Use a model with a larger context, or raise the account's rate limit."


class OpenAI(_Hosted):
    """OpenAI's chat API."""

    name = "openai"
    title = "OpenAI"
    hosts = ("api.openai.com",)
    key_env = "OPENAI_API_KEY"


class Azure(_Hosted):
    """Azure OpenAI, at its `/openai/v1` route."""

    name = "azure"
    title = "Azure OpenAI"
    hosts = ("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com")
    key_env = "AZURE_OPENAI_API_KEY"
    max_images = 50


class Gemini(_Hosted):
    """Gemini's OpenAI-compatible route."""

    name = "gemini"
    title = "Gemini"
    hosts = ("generativelanguage.googleapis.com",)
    key_env = "GEMINI_API_KEY"


class Anthropic(_Hosted):
    """Anthropic's OpenAI-compatible route."""

    name = "anthropic"
    title = "Anthropic"
    hosts = ("api.anthropic.com",)
    key_env = "ANTHROPIC_API_KEY"
    max_images = 100


class OpenRouter(_Hosted):
    """OpenRouter."""

    name = "openrouter"
    title = "OpenRouter"
    hosts = ("openrouter.ai",)
    key_env = "OPENROUTER_API_KEY"
    max_tokens_field = "max_tokens"


class DashScope(_Hosted):
    """Alibaba's DashScope, in its compatible mode."""

    name = "dashscope"
    title = "DashScope"
    hosts = ("dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com", "dashscope-us.aliyuncs.com")
    key_env = "DASHSCOPE_API_KEY"
    max_tokens_field = "max_tokens"
