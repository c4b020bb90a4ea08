"""HTTP to a model's URLs: credentials, size limits, and retries while a server is busy or down."""

import asyncio
import json
import os
import random
import re
import string
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from flora_assets.core.limits import MAX_RESPONSE_BYTES
from flora_assets.errors import RetryLaterError, ServerError, WrongKeyError
from flora_assets.inference.completion import billed_usage, finish_reasons
from flora_assets.inference.providers.base import Json, Provider, key_variable
from flora_assets.inference.refusals import Refusal, RefusalError, TransientError
from flora_assets.inference.request import RefusedError

_FIRST_BACKOFF_S, _LONGEST_BACKOFF_S = 0.25, 15
_LONGEST_RETRY_AFTER_S, _NOTABLE_RETRY_AFTER_S = 900, 10
_UNREACHED_PATIENCE_S = 3
_UNREADABLE_TRIES = 3
_SHORTEST_SECRET = 8
_SINGLE_TRY = aiohttp.ClientTimeout(total=120, sock_connect=3)


@dataclass
class Endpoint:
    """One URL, and when it may be tried again."""

    url: str
    in_flight: int = 0
    failures: int = 0
    retry_at: float = 0

    def back_off(self, retry_after_s: float) -> None:
        """Leave it alone for as long as it asked, or for longer after each failure."""
        now = time.monotonic()
        if now >= self.retry_at:  # Requests that fail together count once.
            self.failures += 1
        backoff = min(_LONGEST_BACKOFF_S, _FIRST_BACKOFF_S * 2 ** min(self.failures - 1, 16))
        wait = max(retry_after_s, backoff * random.uniform(0.5, 1))
        self.retry_at = max(self.retry_at, now + wait)


def seconds_until_available(endpoints: Sequence[Endpoint]) -> float:
    """Return how long it is until one of the endpoints may be tried."""
    return min(endpoint.retry_at for endpoint in endpoints) - time.monotonic()


async def least_busy(endpoints: Sequence[Endpoint]) -> Endpoint:
    """Return the available endpoint with the fewest requests, waiting for one if need be."""
    while True:
        now = time.monotonic()
        if available := [endpoint for endpoint in endpoints if endpoint.retry_at <= now]:
            # One request at a time finds out whether a failed URL is back.
            return min(available, key=lambda e: (e.failures > 0 and e.in_flight > 0, e.in_flight))
        jitter_s = random.uniform(0, _FIRST_BACKOFF_S)
        await asyncio.sleep(seconds_until_available(endpoints) + jitter_s)


@asynccontextmanager
async def open_http(
    provider: Provider, overloaded: Callable[[], None], warn: Callable[[str], None]
) -> AsyncIterator["HttpClient"]:
    """Yield a client for the provider's model, with its key and headers."""
    model = provider.model
    key = os.environ.get(variable := key_variable(model), "").strip()
    if not (key.isascii() and key.isprintable()):
        raise WrongKeyError(f"{variable} holds characters that no key has.")
    headers = {name: _header(name, value) for name, value in model.headers.items()}
    has_own_authorization = "authorization" in map(str.lower, headers)
    bearer = {"Authorization": f"Bearer {key}"} if key and not has_own_authorization else {}
    async with aiohttp.ClientSession(
        headers=bearer | headers,
        timeout=aiohttp.ClientTimeout(total=model.timeout_s, sock_connect=10),
        connector=aiohttp.TCPConnector(limit=0),
        trust_env=model.backend != "vllm",  # No proxy can reach an op's own server.
    ) as session:
        words = (word for value in headers.values() for word in value.split())
        secrets = [key, *(word for word in words if len(word) >= _SHORTEST_SECRET)]
        yield HttpClient(provider, session, filter(None, secrets), overloaded, warn)


class HttpClient:
    """Posts chat completion requests to a model's URLs."""

    def __init__(
        self,
        provider: Provider,
        session: aiohttp.ClientSession,
        secrets: Iterable[str],
        overloaded: Callable[[], None],
        warn: Callable[[str], None],
    ) -> None:
        self._provider, self._session, self._secrets = provider, session, list(secrets)
        self._overloaded, self._warn = overloaded, warn
        self._endpoints = [Endpoint(url) for url in provider.model.url]
        self._was_reached = False
        self._failing_since: float | None = None

    async def complete(self, body: bytes, patience_s: float) -> Json:
        """Return the JSON of a response, retrying until none has come for `patience_s`."""
        unreadable = 0

        def should_stop(state: RetryCallState) -> bool:
            nonlocal unreadable
            assert state.outcome is not None
            if getattr(state.outcome.exception(), "status", 0) == 200:
                unreadable += 1
            if (wait_s := seconds_until_available(self._endpoints)) > _LONGEST_RETRY_AFTER_S:
                raise RetryLaterError(
                    f"{state.outcome.exception()}\nThe server asks for a wait of "
                    f"{wait_s / 60:.0f} minutes (Retry-After). Run again then: no answer is lost."
                )
            now = time.monotonic()
            patience = patience_s if self._was_reached else min(patience_s, _UNREACHED_PATIENCE_S)
            is_out_of_patience = now - (self._failing_since or now) >= patience
            has_tried_all = state.attempt_number > len(self._endpoints)
            return has_tried_all and (is_out_of_patience or unreadable >= _UNREADABLE_TRIES)

        retry = retry_if_exception_type(TransientError)
        return await AsyncRetrying(retry=retry, stop=should_stop, reraise=True)(self._send, body)

    async def try_once(self, url: str, body: object = None) -> tuple[int, Any]:
        """GET, or POST a body. Return the status, or 0 for none, and the JSON or the error."""
        method = "GET" if body is None else "POST"
        try:
            async with self._session.request(
                method, url, json=body, allow_redirects=False, timeout=_SINGLE_TRY
            ) as response:
                text = await self._read(response)
            if response.status == 200:
                return 200, json.loads(text)
            return response.status, self._classify(response.status, text).message
        except (aiohttp.ClientError, TimeoutError, ValueError, RefusedError) as error:
            return 0, str(error) or "timed out"

    async def _send(self, body: bytes) -> Json:
        endpoint = await least_busy(self._endpoints)
        endpoint.in_flight += 1
        try:
            response = await self._post(endpoint.url, body)
        except TransientError as error:
            endpoint.back_off(error.retry_after_s)
            if error.status in (408, 429, 503):
                self._overloaded()
            if _NOTABLE_RETRY_AFTER_S < error.retry_after_s <= _LONGEST_RETRY_AFTER_S:
                self._warn(f"{endpoint.url} is rate limited. Waiting for as long as it asks.")
            # A wait that the server asked for does not count against the patience.
            resumes_at = time.monotonic() + error.retry_after_s
            self._failing_since = self._failing_since or resumes_at
            raise
        finally:
            endpoint.in_flight -= 1
        endpoint.failures, self._failing_since = 0, None
        return response

    async def _post(self, url: str, body: bytes) -> Json:
        try:
            async with self._session.post(
                self._provider.chat_url(url),
                data=aiohttp.BytesPayload(body, content_type="application/json"),
                allow_redirects=False,
            ) as response:
                self._was_reached = True
                text = await self._read(response)
        except (aiohttp.ClientError, TimeoutError) as error:
            self._was_reached |= not isinstance(error, aiohttp.ClientConnectorError)
            status = 0 if isinstance(error, aiohttp.ClientError) else 408
            raise TransientError(f"{url}: {str(error) or 'timed out'}", status) from None
        parsed = None
        if response.status == 200:
            with suppress(ValueError, RecursionError):
                parsed = json.loads(text)
            if not isinstance(parsed, dict):
                raise TransientError(f"{url}: not a chat completion: {text[:200]!a}", 200)
            if not _holds_error(parsed):
                return self._provider.from_native(parsed)
        refusal = self._classify(response.status, text)
        if refusal.kind == "busy" and response.status == 200 and parsed and parsed.get("usage"):
            # It is billed, so it must go back to the caller to be counted before any other try.
            raise RefusedError(str(refusal), usage=billed_usage(parsed), is_transient=True)
        if refusal.kind == "busy" and not self._provider.remedy(refusal.message):
            wait_s = _retry_after_s(response.headers.get("Retry-After", ""), refusal.message)
            raise TransientError(f"{url}: {refusal}", refusal.status, wait_s)
        raise RefusalError(url, refusal)

    def _classify(self, status: int, text: str) -> Refusal:
        # Servers quote a wrong key back, and their words reach logs and tables.
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return self._provider.classify(status, text)

    async def _read(self, response: aiohttp.ClientResponse) -> str:
        content = bytearray()
        async for chunk in response.content.iter_any():
            content += chunk
            if len(content) > MAX_RESPONSE_BYTES:
                raise RefusedError(f"the answer is over the limit of {MAX_RESPONSE_BYTES:,} bytes")
        return content.decode(errors="replace")


def _holds_error(response: Json) -> bool:
    return bool(response.get("error")) or "error" in finish_reasons(response)


def _header(name: str, template: str) -> str:
    try:
        value = string.Template(template).substitute(os.environ).strip()
    except (KeyError, ValueError):
        raise ServerError(
            f"models.headers.{name} names an environment variable that is not set. "
            "For a plain $, write $$."
        ) from None
    if not (value.isascii() and value.isprintable()):
        raise ServerError(f"models.headers.{name} holds characters that no header may have.")
    return value


def _retry_after_s(header: str, message: str) -> float:
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    in_message = re.search(r"retry in (\d+(?:\.\d+)?) ?s", message)  # Gemini sends no header.
    return float(in_message[1]) if in_message else 0
