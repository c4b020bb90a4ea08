"""The real Ollama at its default context, with a tiny random model."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from threading import Timer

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


@contextmanager
def running(home):
    """Its runner can spin for good on a busy machine, so it is killed after a minute."""
    files = llama_server.write_model(home)
    lines = [*(f"FROM {each}" for each in files), 'TEMPLATE "{{ .Prompt }}"']
    (home / "Modelfile").write_text("\n".join([*lines, "PARAMETER num_thread 1"]))
    port = processes.free_port()
    env = os.environ | {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}"}
    env |= {"OLLAMA_NO_CLOUD": "1"}
    with processes.running([BINARY, "serve"], home / "log", env=env) as server:
        (watchdog := Timer(60, os.killpg, [server.pid, signal.SIGKILL])).start()
        try:
            processes.wait_until(lambda: is_up(port), seconds=60)
            subprocess.run([BINARY, "create", "tiny-vlm"], cwd=home, env=env, check=True)
            yield f"http://127.0.0.1:{port}/v1", watchdog.finished.is_set
        finally:
            watchdog.cancel()


def test_it_is_asked_for_the_context_that_the_frames_need(tmp_path, flora, query):
    """At its default context it would keep five frames."""
    write_episode("data", 0, 1)
    Path("flora.toml").write_text("[models]\nattempts = 1\npatience_s = 1")
    for attempt in range(4):
        shutil.rmtree("flora-lake", ignore_errors=True)
        with running(tmp_path / f"ollama{attempt}") as (url, has_hung):
            flags = "--only", "outcome", "--server", url, "--model", "tiny-vlm"
            result = flora("label", "data", "--no-postprocess", *flags, status=None)
            if not has_hung():
                break
    assert "tiny-vlm on Ollama: frames as images" in result.err
    # Ollama enforces no regex, so the answer is noise. A lost frame would make it `truncated`.
    assert query("SELECT status FROM model_calls WHERE kind = 'outcome'") == [("parse_failed",)]
    assert query("SELECT max(profile ->> 'asks_for_context') FROM stored_servers") == [("true",)]
