"""The scripted server with vLLM's other routes, and a `vllm` command that serves it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.support.processes import ROOT
from tests.support.server import Call, Reply, ScriptedServer, completion, error


def act_as_vllm(server, name, context=262_144, fault=None):
    """Its replies are as in tests/renderer, which has the real ones."""
    server.listing = [{"id": name, "max_model_len": context}]

    def inquiries(path, body):
        if path == "/tokenize":
            if fault == "untrusting":
                return error(400, "Start the server with --trust-request-mm-kwargs.")
            frames = len(Call(body, {}).blocks[0][1])
            rate = body["media_io_kwargs"]["video"]["fps"]
            frames, rate = (32, 1) if fault == "drops frames" else (frames, rate)
            tenths = [round(10 * (n + 0.5) / rate) for n in range(0, frames, 2)]
            return (
                error(404, "No such route.")
                if fault == "no routes"
                else Reply(200, {"tokens": tenths})
            )
        if path == "/detokenize":
            return Reply(200, {"prompt": "".join(f"<{t / 10} seconds>" for t in body["tokens"])})
        if Call(body, {}).text != "Say hello.":
            return None
        if fault == "no parser" and "thinking_token_budget" in body:
            return error(400, "thinking_token_budget is set but reasoning_config is not.")
        call = Call(body | {"logprobs": body.get("logprobs") and fault != "no logprobs"}, {})
        return completion(call, "Hello!" if fault == "unconstrained" else "Flora: 3")

    server.inquiries = inquiries


def install_command(folder, name, script):
    (path := Path(folder, name)).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return f"{path.parent.absolute()}{os.pathsep}{os.environ['PATH']}"


def install_vllm(folder, delay_s=0):
    """Returns a PATH that has it. Each start adds its processes and arguments to `starts`."""
    starts = Path(folder, "starts").absolute()
    module = f"{sys.executable} -m tests.support.vllm_like {starts} {delay_s}"
    return install_command(folder, "vllm", f'PYTHONPATH={ROOT} exec {module} "$@"')


def starts(folder):
    path = Path(folder, "starts")
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


if __name__ == "__main__":
    record, delay_s, *arguments = sys.argv[1:]
    worker = subprocess.Popen(["sleep", "600"])
    with Path(record).open("a") as file:
        print(json.dumps({"pids": [os.getpid(), worker.pid], "arguments": arguments}), file=file)
    scripted = ScriptedServer(int(arguments[-1].removeprefix("--port=")))
    scripted.delay_s = float(delay_s)
    act_as_vllm(scripted, arguments[1])
    time.sleep(600)
