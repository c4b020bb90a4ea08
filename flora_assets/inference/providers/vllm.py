"""vLLM, which takes frames as video and enforces regular expressions."""

from base64 import b64encode
from collections.abc import Iterator

from flora_assets.inference.providers.base import Json, Provider, ServerInfo
from flora_assets.inference.request import Request
from flora_assets.video.frame_plan import Jpegs

KEEP_FRAMES = "Start vLLM with --trust-request-mm-kwargs."
GIVE_LOGPROBS = 'Start vLLM with --max-logprobs 20, or set omit = ["logprobs"] under [models].'


class Vllm(Provider):
    """vLLM's OpenAI-style server, with its own extra fields."""

    name = "vllm"
    title = "vLLM"
    is_self_hosted = True
    takes_video = True
    takes_grammar = True
    max_tokens_field = "max_tokens"
    default_effort = None
    larger_context = "Start vLLM with a larger --max-model-len."
    remedies = {
        r"trust.request.mm.kwargs|media_io_kwargs": KEEP_FRAMES,
        r"reasoning.(parser|config)|thinking_token": "Start vLLM with --reasoning-parser qwen3.",
        r"limit.mm.per.prompt|at most \d+ (video|image)": "Raise vLLM's --limit-mm-per-prompt.",
        r"logprobs": GIVE_LOGPROBS,
        r"chat_template_kwargs": 'Set api = "openai" under [models].',
        r"video_url": 'Set transport = "images" under [models].',
        r"""\b(temperature|seed)\b|['"`]n['"`]""": "List that field in omit, under [models].",
        r"structured_outputs": "Set constrain = false under [models].",
    }

    @classmethod
    def recognizes(cls, server: ServerInfo) -> bool:
        owner = server.card.get("owned_by")
        return owner == "vllm" or (owner is None and "max_model_len" in server.card)

    def content(self, request: Request, jpegs: Jpegs) -> Iterator[Json]:
        if not request.is_sent_as_video(self.model):
            yield from super().content(request, jpegs)
            return
        blocks = iter(jpegs)
        for part in request.parts:
            if isinstance(part, str):
                yield {"type": "text", "text": part}
            else:
                frames = b",".join(map(b64encode, next(blocks))).decode()
                url = f"data:video/jpeg;base64,{frames}"
                yield {"type": "video_url", "video_url": {"url": url}}

    def own_fields(self, request: Request) -> Json:
        fields: Json = {"chat_template_kwargs": {"enable_thinking": request.thinking}}
        if request.is_sent_as_video(self.model):
            # Without both keys, vLLM silently keeps 32 frames and times them at 1 fps.
            fields["media_io_kwargs"] = {"video": {"num_frames": -1, **_clock(request)}}
        if self.model.constrain:
            form = request.answer_format
            fields["structured_outputs"] = (
                {"json": form.json_schema, "disable_any_whitespace": True}
                if form.json_schema and not form.quick_regex
                else {"regex": form.quick_regex or form.regex}
            )
        if request.thinking:
            fields["thinking_token_budget"] = request.thinking_budget
        return fields


def _clock(request: Request) -> Json:
    if request.fps:
        return {"fps": request.fps}
    # One setting covers all of a request's videos, so they share their times.
    milliseconds = [round(shown / 1000) for shown in request.frame_plans[0].shown]
    total = max(milliseconds[-1] + 1, len(milliseconds))
    return {"fps": 1000, "frames_indices": milliseconds, "total_num_frames": total}
