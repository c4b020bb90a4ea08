"""`flora ui`."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from flora_assets.catalog.opening import create_lake
from flora_assets.config.load import find_config
from flora_assets.core.console import say
from flora_assets.core.text import count
from flora_assets.definitions.runner import restore_instance
from flora_assets.errors import FloraError
from flora_assets.labels.settings import load_settings
from flora_assets.resources.instance import (
    UI_LOG,
    dagster_home,
    prepare_for_daemon,
    review_port,
    save_review_port,
)

_HOST = "127.0.0.1"
_WORKSPACE = Path(__file__).parent.parent / "resources" / "workspace.yaml"
# The first look at a large source opens each of its files, and a busy machine starts slowly.
_DEFAULTS = {
    "PYTHONWARNINGS": "ignore",
    "DAGSTER_SENSOR_GRPC_TIMEOUT_SECONDS": "1800",
    "DAGSTER_GRPC_TIMEOUT_SECONDS": "600",
}
_SLOW_START_S = 45


def serve_ui(location: str, config: Path | None, port: int) -> int:
    """Run Dagster's web server, its daemon and the review page until interrupted."""
    settings = load_settings(config)
    if not _is_free(port):
        raise FloraError(f"Port {port} is not free: pass another --port.")
    lake = create_lake(location)
    restore_instance(lake)
    prepare_for_daemon(lake)
    home = dagster_home(lake)
    # Keep to the port that earlier runs have put in their links, if possible.
    wanted = (review_port(home), *range(port + 1, 2**16), *range(port - 1, 1024, -1))
    page_port = next(each for each in wanted if each != port and _is_free(each))
    save_review_port(home, page_port)
    environment = {"DAGSTER_HOME": str(home), "FLORA_LAKE": lake.uri}
    if config := find_config(config):
        environment["FLORA_CONFIG"] = str(config.absolute())
    say(f"Starting the Dagster UI at http://{_HOST}:{port}/asset-groups (Ctrl-C stops it)")
    say(f"The review page is at http://{_HOST}:{page_port}, and the log is {home / UI_LOG}")
    if settings.watch.enabled:
        sources = count(len(settings.sources), "source")
        watched = f"labels new episodes in {sources} and " if settings.sources else ""
        say(f"Its daemon {watched}finishes interrupted work; watch.enabled = false stops that.")
    for stop in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(stop, signal.default_int_handler)
    dagster = ["dagster", "dev", "--workspace", str(_WORKSPACE), "--log-level", "warning"]
    commands = {
        "Dagster": [*dagster, "--host", _HOST, "--port", str(port)],
        "The review page": ["flora_assets", "review", "--port", str(page_port)],
    }
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        (log_path := home / UI_LOG).write_bytes(b"")
        # In append mode, logging goes on from the start after `flora lake forget` empties the file.
        log, servers = stack.enter_context(log_path.open("a")), {}
        for name, command in commands.items():
            servers[name] = _start(command, environment, log)
            stack.callback(_stop, servers[name])
        _watch(servers, port, log_path)
    return 0


def _is_free(port: int) -> bool:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError:
        return False
    return True


def _start(module: list[str], environment: dict[str, str], log: IO[str]) -> subprocess.Popen[bytes]:
    env = {**_DEFAULTS, **os.environ, **environment}
    command = [sys.executable, "-m", *module]
    return subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)


def _watch(servers: dict[str, subprocess.Popen[bytes]], port: int, log: Path) -> None:
    """Say when the UI is ready, and raise if a server stops."""
    slow_at, is_ready = time.monotonic() + _SLOW_START_S, False
    while not (stopped := [name for name, server in servers.items() if server.poll() is not None]):
        with socket.socket() as client:
            if not is_ready and (is_ready := client.connect_ex((_HOST, port)) == 0):
                say("The UI is ready.")
        if not is_ready and time.monotonic() > slow_at:
            slow_at = float("inf")
            say("The UI is slow to start, perhaps because the machine is busy. Still waiting.")
        time.sleep(0.5)
    errors = re.findall(r"^[\w.]*(?:Error|Exception): .*", log.read_text(errors="replace"), re.M)
    cause = f" with {errors[-1][:300]}" if errors else ""
    raise FloraError(f"{stopped[0]} stopped{cause}. {log} has the details.")


def _stop(server: subprocess.Popen[bytes]) -> None:
    """Interrupt a server, then kill its process group, in case it ignores the signal."""
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        server.send_signal(signal.SIGINT)
        server.wait(10)
    with suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGKILL)
