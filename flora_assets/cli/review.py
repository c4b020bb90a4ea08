"""`flora review`."""

import errno
import getpass
import socket

from aiohttp import web

from flora_assets.catalog.opening import create_lake
from flora_assets.catalog.reviewers import scrub_tokens
from flora_assets.core.console import say
from flora_assets.errors import FloraError, UsageError
from flora_assets.review.access import LOOPBACK, Access
from flora_assets.review.refresher import Refresher
from flora_assets.review.server import application


def serve_review(location: str, port: int, reviewer: str | None, host: str, access: Access) -> None:
    """Serve the review page until the process is interrupted."""
    if host not in LOOPBACK and not access.requires_sign_in:
        raise UsageError(f"To listen on {host}, reviewers must sign in: pass --tokens or --proxy.")
    try:
        listener = socket.create_server((host, port))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise FloraError(f"Port {port} is not free: pass another --port.") from error
        raise FloraError(f"Cannot listen on {host}:{port}: {error.strerror}.") from error
    lake = create_lake(location)
    scrub_tokens(lake, access.tokens)
    reviewer = reviewer or ("" if access.requires_sign_in else getpass.getuser())
    refresher = Refresher(lake, lambda m: say(m, "yellow"))
    who = "with sign-in" if access.requires_sign_in else f"as {reviewer}"
    say(f"Reviewing {lake.uri} {who} at http://{host}:{port} (Ctrl-C stops it)")
    web.run_app(application(lake, reviewer, refresher, access), sock=listener, print=None)
    refresher.wait()
