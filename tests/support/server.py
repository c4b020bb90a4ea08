"""A loopback chat server that knows an episode only by the marks in the frames it is sent."""

import base64
import json
import math
import re
import threading
import time
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.painted import read_mark
from tests.support.truth import Truth, segments_answer

KINDS = {
    "Candidate:": "judge",
    "Answer this question": "answers",
    '"segments"': "segments",
    "TARGET": "captions",
    "Score:": "outcome",
    "Worst:": "dense",
    "ANSWER:": "rubric",
}
# Where the prompt says that the main, left wrist and right wrist cameras are.
PANELS = {
    "bottom right": [(0, 0, 1, 2 / 3), (0, 2 / 3, 0.5, 1), (0.5, 2 / 3, 1, 1)],
    "in the middle": [(1 / 3, 0, 2 / 3, 1), (0, 0, 1 / 3, 1), (2 / 3, 0, 1, 1)],
}


@dataclass
class Reply:
    """Any HTTP response. Status 0 drops the connection."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


def error(status, message, **headers):
    return Reply(status, {"error": {"message": message, "code": status}}, headers)


@dataclass
class Call:
    body: dict
    headers: dict
    at: float = field(default_factory=time.monotonic)

    @cached_property
    def parts(self):
        return self.body["messages"][0]["content"]

    @cached_property
    def text(self):
        return "".join(part.get("text", "") for part in self.parts)

    @cached_property
    def kind(self):
        return next(kind for sign, kind in KINDS.items() if sign in self.text)

    @cached_property
    def blocks(self):
        """(the text before it, its JPEGs) for each block of frames."""
        blocks, text = [], ""
        for part in self.parts:
            if part["type"] == "text":
                text = part["text"]
                continue
            frames = part[part["type"]]["url"].partition(",")[2].split(",")
            if not (blocks and re.fullmatch(r"<[\d.]+ s>", text)):
                blocks.append((text, []))
            blocks[-1][1].extend(map(base64.b64decode, frames))
        return blocks

    def marks(self, block=0):
        """The main camera's, having checked that the others are where the prompt says."""
        boxes = next((b for sign, b in PANELS.items() if sign in self.text), [(0, 0, 1, 1)])
        marks = [[read_mark(jpeg, box) for box in boxes] for jpeg in self.blocks[block][1]]
        for main, *wrists in marks:
            assert wrists == [main._replace(camera=n + 1) for n in range(len(wrists))]
        return [main for main, *_ in marks]

    @property
    def episode(self):
        return self.marks()[0].episode


class ScriptedServer:
    def __init__(self, port=0):
        self.listing = [{"id": "served-model", "owned_by": "vllm"}]
        self.inquiries = lambda path, body: None
        """May return a Reply to a POST, which is then not a call."""
        self.truths = {}
        self.calls = []
        self.noise = {}
        self.delay_s = 0
        self.looks = True
        """False for footage without marks, which gets fixed answers."""
        self.intercept = lambda call: None
        """May return a Reply, or the answer's text."""
        self.errors = []
        self.in_flight = self.most_in_flight = 0
        self._lock = threading.Lock()
        self._http = _Http(("127.0.0.1", port), _Handler)
        self._http.script = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._http.shutdown()
        self._http.server_close()

    def take_calls(self):
        calls, self.calls = self.calls, []
        return calls

    def reply(self, call):
        if not isinstance(call.parts, str) and call.text.endswith("Say hello."):
            return completion(call, "Hello!")  # A preflight request, which is not a call.
        with self._lock:
            self.calls.append(call)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            time.sleep(self.delay_s)
            answer = self.intercept(call)
            if answer is None:
                answer = self.truthful(call) if self.looks else self._blind(call)
            return answer if isinstance(answer, Reply) else completion(call, answer)
        except Exception as failure:
            self.errors.append(failure)
            return error(401, repr(failure))
        finally:
            with self._lock:
                self.in_flight -= 1

    def truthful(self, call):
        if call.kind == "judge":
            return _judge(call)
        truth = self.truths.get(call.episode) or Truth(1e6, [(0.5, 1.5)])
        return getattr(self, f"_{call.kind}")(call, truth)

    def _blind(self, call):
        if call.kind == "segments":
            first, last = _valid_range(call)
            row = {"s": first + (last - first) // 3, "e": last - (last - first) // 3}
            return json.dumps({"segments": [row | {"lo": False, "ro": False}]})
        if call.kind == "rubric":
            return self._rubric(call, Truth(0))
        dense = f"Worst: 3\nQuality:\n{'3' * 32}\nRationales:"
        return {"captions": "Pick up the cup.", "outcome": "Score: 4", "dense": dense}[call.kind]

    def _segments(self, call, truth):
        valid, frames = _valid_range(call), call.marks()
        # The first frame inside the episode gives the origin, to within a frame.
        inside = math.ceil(valid[0] / 5)
        origin = round(frames[inside].frame / truth.fps - inside / 4)
        return segments_answer(truth, origin, valid, **self.noise)

    def _captions(self, call, truth):
        """Names the action that each block spans, as in 'Do 3 after 2 before 4 in episode 1.'"""
        seen = {}
        for block, (text, _) in enumerate(call.blocks):
            times = [mark.frame / truth.fps for mark in call.marks(block)]
            errors = [abs(start - times[0]) + abs(end - times[-1]) for start, end in truth.actions]
            seen[text.partition(",")[0]] = errors.index(min(errors))
        context = f"after {seen.get('BEFORE')} before {seen.get('AFTER')}"
        return f"Do {seen['TARGET']} {context} in episode {call.episode}."

    def _outcome(self, call, truth):
        reason = "Rationale: 2 of 3 cups.\n\n" if "Rationale:" in call.text else ""
        return f"{reason}Score: {truth.score}"

    def _dense(self, call, truth):
        qualities = [truth.quality_at(mark.frame / truth.fps) for mark in call.marks()]
        digits = [min(pair) for pair in zip(qualities[::2], qualities[1::2], strict=True)]
        reasons = "".join(f"\n{g}-{g} Fault {q}." for g, q in enumerate(digits, 1) if q < 3)
        return f"Worst: {min(digits)}\nQuality:\n{''.join(map(str, digits))}\nRationales:{reasons}"

    def _rubric(self, call, truth):
        steps = [re.findall(r"- ([\d.]+) points", step) for step in call.text.split("\nStep ")[1:]]
        pick = max if truth.score == 5 else min
        return f"ANSWER: [{', '.join(pick(points, key=float) for points in steps)}]"


def _judge(call):
    """The first word is the action, and the others are its objects."""
    texts = re.findall(r"^(?:Reference|Candidate): (.*)", call.text, re.MULTILINE)
    (verb, *objects), (its_verb, *its_objects) = (json.loads(text).split() for text in texts)
    if "yes or no" in call.text:
        return "Yes." if (verb, objects) == (its_verb, its_objects) else "no"
    action, identity = (
        "covered" if same else "wrong" for same in (verb == its_verb, objects == its_objects)
    )
    return json.dumps(
        {"action": action, "identity": identity, "coordination": "unstated", "detail": "unstated"}
    )


def _valid_range(call):
    return tuple(map(int, re.search(r"Valid range: \[(\d+), (\d+)\)", call.text).groups()))


def completion(call, text, finish_reason="stop"):
    choice = {"message": {"content": text}, "finish_reason": finish_reason}
    if call.body.get("logprobs"):
        tokens = re.findall(r"\d|\D+", text)
        choice["logprobs"] = {"content": [_entry(t) for t in tokens]}
    usage = {"prompt_tokens": 1000, "completion_tokens": 10}
    return Reply(200, {"choices": [choice] * call.body.get("n", 1), "usage": usage})


def _entry(token):
    return {"token": token, "logprob": _top(token)[0]["logprob"], "top_logprobs": _top(token)}


def _top(token):
    """0.8 on the digit and 0.2 on its neighbour, with the junk that a grammar leaves."""
    if token == "yes":
        top = {"yes": 0.6, "Yes": 0.15, "no": 0.1, "No": 0.05, "The": 0.1}
        return [{"token": text, "logprob": math.log(p)} for text, p in top.items()]
    if not token.isdigit():
        return [{"token": token, "logprob": 0}]
    neighbour = str(int(token) - 1 or 2)
    top = {token: math.log(0.8), neighbour: math.log(0.2), "junk": -9999}
    return [{"token": text, "logprob": logprob} for text, logprob in top.items()]


class _Http(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Clients hang up when a run stops."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(Reply(200, {"data": self.server.script.listing}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        script = self.server.script
        script.headers = self.headers
        self._send(
            script.inquiries(self.path, body) or script.reply(Call(body, dict(self.headers)))
        )

    def _send(self, reply):
        if not reply.status:
            return
        content = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in (headers | reply.headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
