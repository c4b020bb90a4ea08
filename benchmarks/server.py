"""A scripted model in a process of its own, which sees back-to-back actions of 4 s everywhere."""

import asyncio
import json
import multiprocessing
import re
import socket
import time
import urllib.request
from contextlib import contextmanager

from aiohttp import web

_ENDS = 4000  # bytes of a request that hold its text


def _answer(text):
    """Returns the kind of request too."""
    if "_SubtaskLabelingResult" in text:
        return "captions", '{"subtask":"pick up the bread"}'
    if "_SubtaskAnnotationResult" in text:
        spans = [(start, min(start + 4, 12.9)) for start in range(0, 13, 4)]
        rows = [{"start_sec": a, "end_sec": b, "subtask": "pick up the bread"} for a, b in spans]
        return "segments", json.dumps({"segments": rows})
    if valid := re.search(r"Valid range: \[(\d+), (\d+)", text):
        first, last = map(int, valid.groups())
        rows = [
            {"s": max(s, first), "e": min(s + 80, last), "lo": first == 0 and s < 0, "ro": s > 240}
            for s in range(-40, last, 80)
            if s + 80 > first
        ]
        return "segments", json.dumps({"segments": rows})
    if "ANSWER:" in text:
        return "rubric", "ANSWER: [0.2, 0.3, 0.5]"
    if "Worst:" in text:
        return "dense", f"Worst: 3\nQuality:\n{'3' * 32}\nRationales:"
    if "Score:" in text:
        return "outcome", "Score: 5"
    return "captions", f"Pick up bread number {hash(text) % 1000}."


def _serve(listener, slots, latency_s):
    free, served = asyncio.Semaphore(slots), []

    async def complete(request):
        body = await request.read()
        kind, content = _answer((body[:_ENDS] + body[-_ENDS:]).decode())
        async with free:
            started = time.monotonic()
            await asyncio.sleep(latency_s)
            served.append((kind, started, time.monotonic()))
        choice = {"message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1}
        return web.json_response({"choices": [choice], "usage": usage})

    async def models(_):
        return web.json_response({"data": [{"id": "scripted", "owned_by": "vllm"}]})

    async def take(_):
        taken, served[:] = list(served), []
        return web.json_response(taken)

    app = web.Application(client_max_size=2**30)
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/v1/served", take)])
    app.add_routes([web.get("/v1/models", models)])
    web.run_app(app, sock=listener, print=None)


@contextmanager
def model_server(slots=10_000, latency_s=0):
    """Yields its URL. It answers `slots` requests at a time, and queues the rest."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=_serve, args=(listener, slots, latency_s))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.kill()
            process.join()


def take_served(url):
    """The kind, start and end of each answer since the last call."""
    with urllib.request.urlopen(f"{url}/served") as response:
        return json.load(response)
