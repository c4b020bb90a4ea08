"""Installs the official vLLM wheel in this venv, without what only a GPU needs."""

import re
import subprocess
import sys
from importlib.metadata import distribution, requires

GPU_ONLY = (
    r"torch|PyNvVideoCodec|flashinfer|tilelang|nvidia|nvtx|fastsafetensors|instanttensor"
    r"|quack|tokenspeed|humming"
)


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *arguments], check=True)


if __name__ == "__main__":
    pip("torch==2.13.0")
    pip("--no-deps", "vllm==0.35.0", "torchvision==0.28.*", "trl")
    needs = [need for need in requires("vllm") if "extra ==" not in need]
    pip("torch==2.13.0", *(need for need in needs if not re.match(GPU_ONLY, need)))
    # It registers CUDA operators, which a CPU build of torch does not have.
    vision = distribution("torchvision").locate_file("torchvision/__init__.py")
    vision.write_text(re.sub(r"_(meta|autograd)_registrations,", "", vision.read_text()))
