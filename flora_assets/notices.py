"""What must be said wherever certain models' labels are shown."""

from collections.abc import Iterable

TINY_MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
REVIEW_PORT = 3001

_TINY = (
    "Labels from the tiny model (SmolVLM2-256M) only prove the installation: they say nothing "
    "about the video. For real ones, serve Qwen3.5 or another vision-language model and run "
    "`flora label SOURCE --server URL --model NAME`."
)
_NVIDIA = "NVIDIA's Flora checkpoints are licensed for non-commercial use only."


def model_notices(models: Iterable[str | None]) -> list[str]:
    names = {model for model in models if model}
    applies = {_TINY: TINY_MODEL in names, _NVIDIA: any("nvidia/Flora-" in n for n in names)}
    return [notice for notice, due in applies.items() if due]
