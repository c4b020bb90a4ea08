"""What mends a refusal that every request like it would meet."""

import re

from flora_assets.config.schema import Model

KEEP_FRAMES = "Start vLLM with --trust-request-mm-kwargs."
GIVE_LOGPROBS = 'Start vLLM with --max-logprobs 20, or set omit = ["logprobs"] under [models].'
_REMEDIES = {
    r"trust.request.mm.kwargs|media_io_kwargs": KEEP_FRAMES,
    r"reasoning.(parser|config)|thinking_token": "Start vLLM with --reasoning-parser qwen3.",
    r"limit.mm.per.prompt|at most \d+ (video|image)": "Raise vLLM's --limit-mm-per-prompt.",
    r"logprobs": GIVE_LOGPROBS,
    r"\b(temperature|seed)\b|['\"`]n['\"`]": "List that field in omit, under [models].",
    r"chat_template_kwargs": 'Set api = "openai" under [models], or pass --preset hosted.',
    r"video_url": 'Set transport = "images" under [models].',
    r"structured_outputs|response_format": "Set constrain = false under [models].",
}


def remedy_for(model: Model, status: int, said: str) -> str | None:
    if status in (401, 403):
        return f"Put the server's key in the environment variable {model.api_key_env}."
    fixes = (fix for sign, fix in _REMEDIES.items() if re.search(sign, said, re.IGNORECASE))
    return next(fixes, None) if status in (400, 413, 422) else None
