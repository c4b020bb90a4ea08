"""Connecting to the backend that answers for a model, and checking it before the first call."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from flora_assets.config.schema import Model
from flora_assets.errors import ServerError, require_extra
from flora_assets.inference.frame_check import FrameCheckedServer
from flora_assets.inference.preflight import Preflight, ServerCheck
from flora_assets.inference.request import Backend, Request
from flora_assets.inference.server import Caller, Server, connect_server
from flora_assets.inference.vllm import start_vllm

LOCAL_NEEDS = ("torch", "transformers", "llguidance")


@asynccontextmanager
async def connect(
    model: Model, requests: Sequence[Request], caller: Caller
) -> AsyncIterator[Backend]:
    """Yield a model's backend. A vLLM server is first checked for requests like these."""
    if model.is_local:
        require_extra("local", *LOCAL_NEEDS)
        # Spinning threads make torch many times slower once anything else wants a core.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        from flora_assets.inference.local import connect_local  # Imports slowly.

        async with connect_local(model) as local:
            yield local
        return
    async with _served(model, caller) as (backend, server):
        for url in server.model.url if model.preflight and model.api == "vllm" else ():
            checks = await Preflight(server, url, requests).run(only_vllm=True)
            if failed := [f"{url}, {c.check}: {c.detail}" for c in checks if c.status == "failed"]:
                raise ServerError("\n".join(failed))
            for check in (check for check in checks if check.status == "unknown"):
                caller.warn(f"could not check the {check.check} at {url}: {check.detail}")
        yield backend


async def check_servers(
    model: Model, requests: Sequence[Request], caller: Caller
) -> list[ServerCheck]:
    """Run every check on each of a vLLM model's URLs."""
    async with _served(model, caller) as (_, server):
        preflights = [Preflight(server, url, requests) for url in server.model.url]
        return [check for preflight in preflights for check in await preflight.run()]


@asynccontextmanager
async def _served(model: Model, caller: Caller) -> AsyncIterator[tuple[Backend, Server]]:
    if model.backend == "vllm":
        async with start_vllm(model, caller) as own:
            yield own, own.server
    else:
        async with connect_server(model, caller) as server:
            yield FrameCheckedServer(server), server
