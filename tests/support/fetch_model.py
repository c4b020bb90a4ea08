"""Download the tiny model before the tests, which talk to loopback only."""

from huggingface_hub import snapshot_download

from flora_assets.core.notices import TINY_MODEL

snapshot_download(TINY_MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt", "*.jinja"])
