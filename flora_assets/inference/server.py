"""The `server` back end: OpenAI-compatible URLs that someone else runs."""

import asyncio
import json
import os
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
from pydantic_core import to_json
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from flora_assets.config.schema import Model
from flora_assets.errors import ServerError
from flora_assets.inference.providers.base import provider_for
from flora_assets.inference.request import Answer, RefusedError, Request
from flora_assets.limits import MAX_RESPONSE_BYTES
from flora_assets.video.frame_plan import Jpegs

_FIRST_BACKOFF_S, _LONGEST_BACKOFF_S, _LONGEST_RETRY_AFTER_S = 0.25, 15, 900
_UNREACHED_PATIENCE_S = 3
_INQUIRY = aiohttp.ClientTimeout(total=120, sock_connect=3)


class _TransientError(Exception):
    """The same request may well succeed later, or at another URL."""

    def __init__(self, message: str, status: int = 0, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after_s = status, retry_after_s


@dataclass
class _Endpoint:
    url: str
    in_flight: int = 0
    failures: int = 0
    retry_at: float = 0

    def back_off(self, retry_after_s: float) -> None:
        now = time.monotonic()
        # Requests that fail together count once.
        self.failures += now >= self.retry_at
        backoff = min(_LONGEST_BACKOFF_S, _FIRST_BACKOFF_S * 2 ** min(self.failures - 1, 16))
        wait = max(retry_after_s, backoff * random.uniform(0.5, 1))
        self.retry_at = max(self.retry_at, now + wait)


@asynccontextmanager
async def connect_server(
    model: Model, overloaded: Callable[[], None] = lambda: None
) -> AsyncIterator["Server"]:
    key = os.environ.get(model.api_key_env, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ServerError(f"{model.api_key_env} holds characters that no key has.")
    async with aiohttp.ClientSession(
        headers={"Authorization": f"Bearer {key}"} if key else {},
        timeout=aiohttp.ClientTimeout(total=model.timeout_s, sock_connect=10),
        connector=aiohttp.TCPConnector(limit=0),
        trust_env=model.backend != "vllm",  # No proxy can reach an op's own server.
    ) as session:
        yield Server(model, session, key, overloaded)


class Server:
    def __init__(
        self, model: Model, session: aiohttp.ClientSession, key: str, overloaded: Callable[[], None]
    ) -> None:
        self._model, self._session, self._key = model, session, key
        self._overloaded = overloaded
        self._endpoints = [_Endpoint(url) for url in model.url]
        self._reached = False
        self._silent_since: float | None = None

    async def answer(self, request: Request, jpegs: Jpegs) -> Answer:
        body = to_json(provider_for(self._model).encode(request, jpegs))
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(_TransientError), stop=self._is_hopeless, reraise=True
        )
        try:
            return await retrying(self._send, body)
        except _TransientError as error:
            if error.status == 500 and await self._answers_plain_text():
                raise RefusedError(f"the server fails on this request alone, at {error}") from None
            raise ServerError(
                f"{self._model.name} is not answering at {error}. "
                "Check the server, then run again: no answer so far is lost."
            ) from None

    async def inquire(self, url: str, body: object = None) -> tuple[int, Any]:
        """One try. Gives the status, or 0 for none, with the JSON or else what went wrong."""
        method = "GET" if body is None else "POST"
        try:
            async with self._session.request(
                method, url, json=body, allow_redirects=False, timeout=_INQUIRY
            ) as response:
                text = await self._read(response)
            return response.status, json.loads(text) if response.status == 200 else _message(text)
        except (aiohttp.ClientError, TimeoutError, ValueError, RefusedError) as error:
            return 0, str(error) or "timed out"

    async def _answers_plain_text(self) -> bool:
        """Otherwise one request that crashes the server would hold up its batch for ever."""
        greeting = [{"role": "user", "content": "Hello."}]
        limit = provider_for(self._model).max_tokens_field
        body = {"model": self._model.name, "messages": greeting, limit: 16}
        try:
            await self._send(to_json(body))
        except (_TransientError, RefusedError):
            return False
        return True

    def _is_hopeless(self, state: RetryCallState) -> bool:
        now = time.monotonic()
        patience = min(
            self._model.patience_s, float("inf") if self._reached else _UNREACHED_PATIENCE_S
        )
        waited = now - (self._silent_since or now)
        told_to_wait_s = min(endpoint.retry_at for endpoint in self._endpoints) - now
        tried_all = state.attempt_number > len(self._endpoints)
        return (tried_all and waited >= patience) or told_to_wait_s > _LONGEST_RETRY_AFTER_S

    async def _send(self, body: bytes) -> Answer:
        endpoint = await self._available_endpoint()
        endpoint.in_flight += 1
        try:
            answer = await self._post(endpoint.url, body)
        except _TransientError as error:
            endpoint.back_off(error.retry_after_s)
            if error.status in (408, 429, 503):
                self._overloaded()
            self._silent_since = self._silent_since or time.monotonic()
            raise
        finally:
            endpoint.in_flight -= 1
        endpoint.failures, self._silent_since = 0, None
        return answer

    async def _available_endpoint(self) -> _Endpoint:
        while True:
            now = time.monotonic()
            if available := [e for e in self._endpoints if e.retry_at <= now]:
                # One request at a time finds out whether a failed URL is back.
                return min(
                    available, key=lambda e: (e.failures > 0 and e.in_flight > 0, e.in_flight)
                )
            wait = min(endpoint.retry_at for endpoint in self._endpoints) - now
            await asyncio.sleep(wait + random.uniform(0, _FIRST_BACKOFF_S))

    async def _post(self, url: str, body: bytes) -> Answer:
        try:
            async with self._session.post(
                f"{url}/chat/completions",
                data=aiohttp.BytesPayload(body, content_type="application/json"),
                allow_redirects=False,
            ) as response:
                self._reached = True
                text = await self._read(response)
        except (aiohttp.ClientError, TimeoutError) as error:
            self._reached |= not isinstance(error, aiohttp.ClientConnectorError)
            status = 0 if isinstance(error, aiohttp.ClientError) else 408
            raise _TransientError(f"{url}: {str(error) or 'timed out'}", status) from None
        if response.status == 200:
            try:
                return provider_for(self._model).decode(json.loads(text))
            except (ValueError, KeyError, TypeError, AttributeError):
                raise _TransientError(f"{url}: not a chat completion: {text[:200]!r}") from None
        said = f"{url}: HTTP {response.status}: {_message(text)}"
        if response.status in (408, 429) or response.status >= 500:
            wait_s = _retry_after_s(response.headers.get("Retry-After", ""))
            raise _TransientError(said, response.status, wait_s)
        if remedy := await self._remedy(url, response.status, text):
            raise ServerError(f"{said}\n{remedy}")
        raise RefusedError(f"HTTP {response.status}: {_message(text)}")

    async def _read(self, response: aiohttp.ClientResponse) -> str:
        content = bytearray()
        async for chunk in response.content.iter_any():
            content += chunk
            if len(content) > MAX_RESPONSE_BYTES:
                raise RefusedError(f"the answer is over the limit of {MAX_RESPONSE_BYTES:,} bytes")
        text = content.decode(errors="replace")
        # Servers quote a wrong key back, and their words reach logs and tables.
        return text.replace(self._key, "[key]") if self._key and response.status != 200 else text

    async def _remedy(self, url: str, status: int, text: str) -> str | None:
        if status in (400, 401, 403, 413, 422):
            return provider_for(self._model).remedy(status, text)
        with suppress(aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError):
            async with self._session.get(f"{url}/models", allow_redirects=False) as response:
                served = [str(model["id"]) for model in (await response.json())["data"]]
            return f"Asked for {self._model.name}; it serves {', '.join(served[:10])}. Set --model."
        return f"Check that the URL ends in /v1, and that it serves {self._model.name} (--model)."


def _message(text: str) -> str:
    with suppress(ValueError, KeyError, TypeError):
        text = ascii(json.loads(text)["error"]["message"])[1:-1]
    return " ".join(text.split())[:500]


def _retry_after_s(header: str) -> float:
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0
