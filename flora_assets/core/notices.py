"""Notices that must accompany the labels of certain models."""

from collections.abc import Iterable

TINY_MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
REVIEW_PORT = 3001
PROXY_HEADER = "X-Forwarded-User"

_TINY_MODEL_NOTICE = (
    "Labels from the tiny model (SmolVLM2-256M) only prove the installation: they say nothing "
    "about the video. For real ones, serve Qwen3.5 or another vision-language model and run "
    "`flora label SOURCE --server URL --model NAME`."
)
_NVIDIA_LICENSE_NOTICE = "NVIDIA's Flora checkpoints are licensed for non-commercial use only."


def model_notices(models: Iterable[str | None]) -> list[str]:
    """Return the notices to show with labels from these models."""
    names = {model for model in models if model}
    applies = {
        _TINY_MODEL_NOTICE: TINY_MODEL in names,
        _NVIDIA_LICENSE_NOTICE: any("nvidia/Flora-" in n for n in names),
    }
    return [notice for notice, is_needed in applies.items() if is_needed]
