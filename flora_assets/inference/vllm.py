"""The `vllm` backend: a vLLM server that the op starts on loopback."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from tempfile import TemporaryFile
from typing import IO

from flora_assets.config.machine import vllm_command
from flora_assets.config.schema import Model
from flora_assets.errors import ServerError, missing_extra
from flora_assets.inference.request import Answer, Request
from flora_assets.inference.server import Caller, Server, connect_server
from flora_assets.video.frame_plan import Jpegs

_HOST, _LOG_LINES, _STOP_S = "127.0.0.1", 40, 20
# The shell kills vLLM when its stdin closes, so the GPU is freed however this process ends.
_WATCHED = 'exec 3<&0; (read _ <&3; kill -s KILL 0) & exec "$@" </dev/null'


def serve_arguments(model: Model, port: int) -> list[str]:
    """Return the arguments of `vllm serve` for a model."""
    weights = [model.name, f"--revision={model.revision}"] if model.revision else [model.name]
    config = model.adapter()
    if base := model.base or config.get("base_model_name_or_path"):
        module = json.dumps({"name": model.name, "path": model.name})
        rank = max(32, 1 << (config.get("r", 32) - 1).bit_length())
        weights = [base, "--enable-lora", f"--max-lora-rank={rank}", f"--lora-modules={module}"]
    return [
        *weights,
        f"--tensor-parallel-size={model.gpus}",
        "--reasoning-parser=qwen3",
        "--trust-request-mm-kwargs",
        "--enable-prefix-caching",
        "--max-model-len=auto",
        *model.vllm_args,
        f"--host={_HOST}",
        f"--port={port}",
    ]


class OwnServer:
    """A vLLM process that this op started."""

    def __init__(
        self, model: Model, server: Server, process: subprocess.Popen[bytes], log: IO[bytes]
    ) -> None:
        self.model, self.server, self._process, self._log = model, server, process, log

    async def answer(self, request: Request, jpegs: Jpegs) -> Answer:
        """Ask the server. An error ends with the end of its log."""
        try:
            return await self.server.answer(request, jpegs)
        except ServerError as error:
            raise self._failure(str(error)) from None

    async def refuses_greeting(self) -> bool:
        """Return whether even a request without frames is refused."""
        return await self.server.refuses_greeting()

    async def wait_until_ready(self) -> None:
        """Wait until it serves, or raise if it exits or takes longer than `startup_s`."""
        deadline = time.monotonic() + self.model.startup_s
        while (await self.server.http.try_once(f"{self.model.url[0]}/models"))[0] != 200:
            if (status := self._process.poll()) is not None:
                raise self._failure(f"vLLM exited with {status} while loading {self.model.name}.")
            if time.monotonic() > deadline:
                waited = f"{self.model.startup_s:g} s"
                raise self._failure(f"vLLM is not ready after {waited}: raise models.startup_s.")
            await asyncio.sleep(0.5)

    def _failure(self, message: str) -> ServerError:
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), 2**16, max(0, size - 2**16)).decode(errors="replace")
        return ServerError("\n".join([message, "Its log ends:", *tail.splitlines()[-_LOG_LINES:]]))


@asynccontextmanager
async def start_vllm(model: Model, caller: Caller) -> AsyncIterator[OwnServer]:
    """Start vLLM on a free loopback port, and stop it when the block ends."""
    if not (command := vllm_command()):
        raise missing_extra("vllm")
    with socket.create_server((_HOST, 0)) as free:
        port = free.getsockname()[1]
    served = model.model_copy(update={"url": (f"http://{_HOST}:{port}/v1",)})
    arguments = [command, "serve", *serve_arguments(model, port)]
    with TemporaryFile() as log, _running(arguments, log) as process:
        async with connect_server(served, caller) as server:
            own = OwnServer(served, server, process, log)
            await own.wait_until_ready()
            yield own


@contextmanager
def _running(arguments: list[str], log: IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHED, "sh", *arguments],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        env={"VLLM_NO_USAGE_STATS": "1", **os.environ, "VLLM_API_KEY": ""},
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_S)
            with suppress(ProcessLookupError):  # Its workers may outlive it.
                os.killpg(process.pid, signal.SIGKILL)
