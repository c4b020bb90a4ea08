"""OpenAI's chat API, and servers that follow it."""

from flora_assets.inference.providers.base import Provider


class OpenAI(Provider):
    """The plain chat API: frames as images, and JSON schemas."""

    name = "openai"
