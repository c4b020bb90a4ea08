"""Which back end answers for a model, and its examination before the first call."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from flora_assets.config.schema import Model
from flora_assets.errors import ServerError, require_extra
from flora_assets.inference.preflight import Preflight, ServerCheck
from flora_assets.inference.request import Backend, Request
from flora_assets.inference.server import Server, connect_server
from flora_assets.inference.vllm import start_vllm

LOCAL_NEEDS = ("torch", "transformers", "llguidance")


@asynccontextmanager
async def connect(
    model: Model,
    requests: Sequence[Request],
    overloaded: Callable[[], None],
    warn: Callable[[str], None],
) -> AsyncIterator[Backend]:
    if model.is_local:
        require_extra("local", *LOCAL_NEEDS)
        # Spinning threads make torch many times slower once anything else wants a core.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        from flora_assets.inference.local import connect_local  # takes seconds

        async with connect_local(model) as local:
            yield local
        return
    async with _served(model, overloaded) as (backend, server, urls):
        for url in urls if model.preflight and model.api == "vllm" else ():
            _heed(await Preflight(model, server, url, requests).findings(only_vllm=True), warn)
        yield backend


async def check_servers(model: Model, requests: Sequence[Request]) -> list[ServerCheck]:
    async with _served(model, lambda: None) as (_, server, urls):
        exams = [Preflight(model, server, url, requests) for url in urls]
        return [finding for exam in exams for finding in await exam.findings()]


@asynccontextmanager
async def _served(
    model: Model, overloaded: Callable[[], None]
) -> AsyncIterator[tuple[Backend, Server, Sequence[str]]]:
    if model.backend == "vllm":
        async with start_vllm(model, overloaded) as own:
            yield own, own.server, own.model.url
    else:
        async with connect_server(model, overloaded) as server:
            yield server, server, model.url


def _heed(findings: list[ServerCheck], warn: Callable[[str], None]) -> None:
    if failed := [f"{f.url}, {f.check}: {f.detail}" for f in findings if f.status == "failed"]:
        raise ServerError("\n".join(failed))
    for finding in findings:
        if finding.status == "unknown":
            warn(f"could not check the {finding.check} at {finding.url}: {finding.detail}")
