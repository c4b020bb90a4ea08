"""`flora review`."""

import getpass
import socket

from aiohttp import web

from flora_assets.errors import FloraError
from flora_assets.lake.store import Lake
from flora_assets.review.refresher import Refresher
from flora_assets.review.server import application
from flora_assets.terminal.output import say

_HOST = "127.0.0.1"


def serve_review(location: str, port: int, reviewer: str | None) -> None:
    """Serve the review page on loopback until the process is interrupted."""
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise FloraError(f"Port {port} is not free: pass another --port.") from error
    lake, reviewer = Lake.create(location), reviewer or getpass.getuser()
    refresher = Refresher(lake, lambda m: say(m, "yellow"))
    say(f"Reviewing {lake.uri} as {reviewer} at http://{_HOST}:{port} (Ctrl-C stops it)")
    web.run_app(application(lake, reviewer, refresher), sock=listener, print=None)
    refresher.wait()
