"""What this machine can run by itself."""

import importlib.util
import os
import platform
import shutil
import subprocess
import sysconfig
from functools import cache

# The GiB that a model needs: its 16-bit weights, and room for a few long requests.
_QWEN_NEEDS = {"27B": 75, "9B": 30, "4B": 15, "2B": 7, "0.8B": 0}
_SMALLEST_QWEN_GIB = 3
_LARGEST_ON_CPU = "2B"
"""A larger one would take a CPU many minutes for each request."""
_APPLE_GPU_SHARE, _CPU_SHARE = 0.7, 0.45
"""The share of memory that counts. A CPU needs twice the room, for 32-bit weights."""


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


def default_model(*, may_download: bool) -> tuple[str, str | None, str]:
    """Choose for a user who named no model. Return a preset, any other model for it, and why.

    The preset `tiny` means that no real model can be had, and `flora label` then runs none.
    Only with `may_download` is the Hub asked whether a model can be had.
    """
    if can_use_gpu():
        name = fitting_model("Qwen/Qwen3.5-27B", 1)
        if vllm_command() or not may_download or is_obtainable(name):
            return "qwen", None, "the largest Qwen3.5 that fits the GPU"
        return "tiny", None, f"{name} cannot be downloaded"
    if not (may_download and importlib.util.find_spec("transformers")):
        return "tiny", None, "the `local` extra is not installed"
    is_apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    room = memory_gib() * (_APPLE_GPU_SHARE if is_apple else _CPU_SHARE)
    room = room if is_apple else min(room, _QWEN_NEEDS[_LARGEST_ON_CPU])
    fitting = [size for size, need in _QWEN_NEEDS.items() if max(need, _SMALLEST_QWEN_GIB) <= room]
    for name in (f"Qwen/Qwen3.5-{size}" for size in fitting):
        if is_obtainable(name):
            return "laptop", name, f"{name}, the largest Qwen3.5 that this machine can carry"
    problem = "can be downloaded" if fitting else "fits this machine's memory"
    return "tiny", None, f"no Qwen3.5 {problem}"


def memory_gib() -> float:
    """Return the machine's main memory."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30


@cache
def is_obtainable(name: str) -> bool:
    """Return whether a model is in Hugging Face's cache, or can be downloaded."""
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(name, "config.json", etag_timeout=5)
    except OSError:
        return False
    return True
