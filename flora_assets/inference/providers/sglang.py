"""SGLang. It lists models as vLLM does, but takes neither vLLM's fields nor its videos."""

from flora_assets.inference.providers.base import Json, Provider, ServerInfo
from flora_assets.inference.request import Request


class Sglang(Provider):
    """SGLang's OpenAI-style server."""

    name = "sglang"
    title = "SGLang"
    is_self_hosted = True
    max_tokens_field = "max_tokens"
    default_effort = None
    larger_context = "Start SGLang with a larger --context-length."

    @classmethod
    def recognizes(cls, server: ServerInfo) -> bool:
        return server.card.get("owned_by") == "sglang"

    def own_fields(self, request: Request) -> Json:
        thinking = {"chat_template_kwargs": {"enable_thinking": request.thinking}}
        return super().own_fields(request) | thinking
