"""The real Ollama at its default context, with a tiny random model."""

import os
import subprocess
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support import llama_server, processes
from tests.support.painted import write_episode

pytestmark = pytest.mark.slow
BINARY = processes.TOOLS / "ollama/bin/ollama"


def is_up(port):
    try:
        HTTPConnection("127.0.0.1", port, timeout=5).request("GET", "/")
    except OSError:
        return False
    return True


@pytest.fixture
def url(tmp_path):
    files = llama_server.write_model(home := tmp_path / "ollama")
    lines = [*(f"FROM {each}" for each in files), 'TEMPLATE "{{ .Prompt }}"']
    (home / "Modelfile").write_text("\n".join([*lines, "PARAMETER num_thread 1"]))
    port = processes.free_port()
    env = os.environ | {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}"}
    with processes.running([BINARY, "serve"], home / "log", env=env | {"OLLAMA_NO_CLOUD": "1"}):
        processes.wait_until(lambda: is_up(port), seconds=60)
        subprocess.run([BINARY, "create", "tiny-vlm"], cwd=home, env=env, check=True)
        yield f"http://127.0.0.1:{port}/v1"


def test_it_is_asked_for_the_context_that_the_frames_need(url, flora, query):
    write_episode("data", 0, 7)
    Path("flora.toml").write_text("[models]\nattempts = 1")
    flags = "--only", "outcome", "--server", url, "--model", "tiny-vlm"
    result = flora("label", "data", "--no-postprocess", *flags, status=None)
    assert "tiny-vlm on Ollama: frames as images" in result.err
    # Ollama enforces no regex, so the answer is noise. A lost frame would make it `truncated`.
    calls = query("SELECT status, prompt_tokens > 32 * 31 FROM model_calls WHERE kind = 'outcome'")
    assert calls == [("parse_failed", True)]
