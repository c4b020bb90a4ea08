"""Sending alerts about failed runs and checks to a webhook."""

import json
import os
import urllib.request
from html import escape
from http.client import HTTPException

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from flora_assets.config.schema import Alerts


def announce(alerts: Alerts, event: str, text: str, **fields: object) -> str | None:
    """Send an alert if a webhook is set. Return an error message if sending fails, else None.

    A failed alert never fails the run, and the message never contains the secret URL.
    """
    if not (url := os.environ.get(alerts.webhook_env, "").strip()):
        return None
    if not url.startswith(("http://", "https://")):
        return f"{alerts.webhook_env} is not an http or https URL."
    # Chat services interpret <...> in `text` as a mention or a link.
    body = {"event": event, "text": escape(text, quote=False), **fields}
    try:
        _post(url, json.dumps(body).encode())
    except (OSError, ValueError, HTTPException) as error:
        reason = getattr(error, "code", type(error).__name__)
        return f"The webhook in {alerts.webhook_env} took no alert ({reason})."
    return None


@retry(
    retry=retry_if_exception_type(OSError),
    stop=stop_after_attempt(3),
    wait=wait_exponential(0.25),
    reraise=True,
)
def _post(url: str, body: bytes) -> None:
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    urllib.request.urlopen(request, timeout=10).close()
