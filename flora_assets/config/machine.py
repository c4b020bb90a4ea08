"""What this machine can run by itself."""

import importlib.util
import shutil
import subprocess
import sysconfig
from functools import cache

# The GiB that a model needs: its 16-bit weights, and room for a few long requests.
_QWEN_NEEDS = {"27B": 75, "9B": 30, "4B": 15, "2B": 7, "0.8B": 0}


@cache
def gpu_memory_gib() -> float:
    """Return the memory of the smallest CUDA GPU, or 0. Asking torch would take seconds."""
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    try:
        listed = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30)
        return min(map(float, listed.stdout.split())) / 1024
    except (OSError, ValueError, subprocess.SubprocessError):
        return 0


def vllm_command() -> str | None:
    """Return the path of the `vllm` command, if it is installed."""
    return shutil.which("vllm", path=sysconfig.get_path("scripts")) or shutil.which("vllm")


def can_use_gpu() -> bool:
    """Return whether there is a CUDA GPU, and either vLLM or a torch that can use it."""
    if not gpu_memory_gib():
        return False
    if vllm_command() or not importlib.util.find_spec("torch"):
        return bool(vllm_command())
    import torch

    return torch.cuda.is_available()


def fitting_model(wanted: str, gpus: int) -> str:
    """Return the largest Qwen3.5 that fits and is no larger than the wanted one."""
    family, _, size = wanted.rpartition("-")
    room = min(gpu_memory_gib() * gpus, _QWEN_NEEDS[size])
    return next(f"{family}-{each}" for each, need in _QWEN_NEEDS.items() if need <= room)
