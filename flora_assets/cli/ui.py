"""`flora ui`."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from flora_assets.config.load import find_config, load_settings
from flora_assets.errors import FloraError
from flora_assets.lake.store import Lake
from flora_assets.orchestration.runner import restore_instance
from flora_assets.resources.instance import dagster_home
from flora_assets.terminal.output import say
from flora_assets.text import count

_HOST = "127.0.0.1"
_WORKSPACE = Path(__file__).parent.parent / "resources" / "workspace.yaml"
# The first look at a large source opens each of its files.
_DEFAULTS = {"PYTHONWARNINGS": "ignore", "DAGSTER_SENSOR_GRPC_TIMEOUT_SECONDS": "1800"}


def serve_ui(location: str, config: Path | None, port: int) -> int:
    """Run Dagster's web server and daemon until interrupted, and return the exit status."""
    settings = load_settings(config)
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise FloraError(f"Port {port} is not free: pass another --port.") from error
    lake = Lake.create(location)
    restore_instance(lake)
    environment = {"DAGSTER_HOME": str(dagster_home(lake)), "FLORA_LAKE": lake.uri}
    if config := find_config(config):
        environment["FLORA_CONFIG"] = str(config.absolute())
    command = [sys.executable, "-m", "dagster", "dev", "--workspace", str(_WORKSPACE)]
    command += ["--host", _HOST, "--port", str(port), "--log-level", "warning"]
    say(f"Starting the Dagster UI at http://{_HOST}:{port}/asset-groups (Ctrl-C stops it)")
    if settings.watch.enabled:
        sources = count(len(settings.sources), "source")
        watched = f"labels new episodes in {sources} and " if settings.sources else ""
        say(f"Its daemon {watched}finishes interrupted work; watch.enabled = false stops that.")
    for stop in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(stop, signal.default_int_handler)
    server = subprocess.Popen(
        command,
        env={**_DEFAULTS, **os.environ, **environment},
        stdout=sys.stderr,
        start_new_session=True,
    )
    try:
        return 1 if server.wait() else 0
    except KeyboardInterrupt:
        return 0
    finally:
        _stop(server)


def _stop(server: subprocess.Popen[bytes]) -> None:
    """Interrupt Dagster, then kill its process group, in case it ignores the signal."""
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        server.send_signal(signal.SIGINT)
        server.wait(10)
    with suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGKILL)
