"""Download the tiny model and the encoder before the tests, which talk to loopback only."""

from huggingface_hub import snapshot_download

from flora_assets.config.examples import Examples
from flora_assets.core.notices import TINY_MODEL

for name in (TINY_MODEL, Examples().encoder):
    snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt", "*.jinja"])
