"""The scripted server with each provider's documented quirks. No real provider was run."""

import io
import json
import math
import re

from PIL import Image

from tests.support.server import Call, Reply, completion, error

CHAT_FIELDS = {
    *("model", "messages", "temperature", "seed", "n", "max_tokens", "max_completion_tokens"),
    *("logprobs", "top_logprobs", "response_format", "reasoning_effort", "service_tier"),
}


class Provider:
    """A plain server that takes images, and counts a token for every 32x32 pixels."""

    model = "some-vlm"
    card = {}
    thinks = 0
    gives_logprobs = True

    def __init__(self, server, **quirks):
        vars(self).update(quirks)
        self.server, self.requests, self.billed = server, [], []
        self.intercept = lambda call: None
        """May return a Reply to a request about an episode."""
        self.questions = []
        """The requests about episodes that were answered."""
        server.listing = [{"id": self.model, **self.card}]
        server.inquiries = lambda path, body: self._reply(body)

    @property
    def flags(self):
        return "--server", self.server.url, "--model", self.model

    def refuse(self, body, images):
        return None

    def image_tokens(self, width, height):
        return width * height // 1024

    def keep(self, tokens):
        """Return the token counts of the parts that reach the model."""
        return tokens

    def usage(self, prompt, answer, thought):
        counts = {"prompt_tokens": prompt, "completion_tokens": answer + thought}
        details = {"completion_tokens_details": {"reasoning_tokens": thought}}
        return counts | details | {"total_tokens": prompt + answer + thought}

    def _reply(self, body):
        self.requests.append(body)
        if isinstance(content := body["messages"][0]["content"], str):
            body = body | {"messages": [{"content": [{"type": "text", "text": content}]}]}
        call = Call(body, {})
        if any(part["type"] == "video_url" for part in call.parts):
            return error(400, "unsupported content[].type")
        sizes = [Image.open(io.BytesIO(j)).size for _, jpegs in call.blocks for j in jpegs]
        if refusal := self.refuse(body, len(sizes)):
            return refusal
        is_greeting = "ello." in call.text[-6:]
        if not is_greeting and (reply := self.intercept(call)):
            return reply
        texts = (len(part.get("text", "")) / 4 for part in call.parts)
        prompt = 7 + math.ceil(
            sum(self.keep([*(self.image_tokens(*s) for s in sizes), sum(texts)]))
        )
        text = "Hello!" if is_greeting else self._answer(call)
        limit = body.get("max_completion_tokens") or body["max_tokens"]
        thought = min(limit, self.thinks * (1 if body.get("reasoning_effort") == "low" else 4))
        if is_cut_off := thought + len(text) // 4 > limit:
            text = ""
        if not self.gives_logprobs:
            call = Call(body | {"logprobs": False}, {})
        reply = completion(call, text, "length" if is_cut_off else "stop")
        reply.body["usage"] = self.usage(prompt, len(text) // 4, thought)
        self.billed.append((prompt, len(text) // 4 + thought))
        self.questions += [] if is_greeting else [call]
        return reply

    def _answer(self, call):
        if "contact sheets" not in call.text:
            if call.kind == "dense":
                steps = int(re.search(r"into (\d+) steps", call.text)[1])
                return f"Worst: 3\nQuality:\n{'3' * steps}\nRationales:"
            return self.server.truthful(call)
        start, end = map(float, re.search(r"from ([\d.]+) s to ([\d.]+) s", call.text).groups())
        return json.dumps({"segments": [{"start": start + 0.5, "end": min(end, start + 1.5)}]})


def refused(message, param=None, status=400, code=None):
    return Reply(status, {"error": {"message": message, "param": param, "code": code}})


class Gpt5(Provider):
    model, thinks = "gpt-5", 200

    def refuse(self, body, images):
        for name in set(body) - CHAT_FIELDS:
            return refused(f"Unknown parameter: '{name}'.", name)
        if "max_tokens" in body:
            advice = "Use 'max_completion_tokens' instead."
            return refused(f"'max_tokens' is not supported with this model. {advice}", "max_tokens")
        if body.get("temperature", 1) != 1:
            return refused("Unsupported value: 'temperature' does not support 0.", "temperature")
        if body.get("logprobs"):
            return refused("You are not allowed to request logprobs from this model", status=403)
        return None


class Azure(Gpt5):
    def refuse(self, body, images):
        if images > 50:
            return refused("Exceeded maximum number of images (50) allowed in the request.")
        return super().refuse(body, images)


class Gemini(Provider):
    model, thinks = "gemini-2.5-flash", 300
    card = {"id": "models/gemini-2.5-flash"}

    def refuse(self, body, images):
        for name in sorted(set(body) - (CHAT_FIELDS - {"seed", "logprobs", "top_logprobs"})):
            message = f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
            return Reply(400, [{"error": {"code": 400, "message": message}}])
        return None

    def image_tokens(self, width, height):
        return 1120

    def usage(self, prompt, answer, thought):
        total = prompt + answer + thought
        return {"prompt_tokens": prompt, "completion_tokens": answer, "total_tokens": total}


class Anthropic(Provider):
    model, gives_logprobs = "claude-sonnet-4-5", False

    def refuse(self, body, images):
        if "temperature" in body:
            return refused("`temperature` is deprecated for this model.")
        return refused("n: must be exactly 1") if body.get("n", 1) != 1 else None


class DashScope(Provider):
    def refuse(self, body, images):
        if body.get("top_logprobs", 0) > 5:
            return refused("InvalidParameter: Range of top_logprobs should be [0, 5]")
        return None


class Sglang(Provider):
    card = {"owned_by": "sglang", "max_model_len": 32768}

    def refuse(self, body, images):
        return refused("unknown field") if "structured_outputs" in body else None


class Taciturn(Provider):
    """It refuses a field without saying which."""

    def refuse(self, body, images):
        return refused("Bad request") if "seed" in body else None


class Proxied(Provider):
    """It is behind nginx, which limits the size of a request's body."""

    max_bytes = 2**20

    def refuse(self, body, images):
        is_too_large = int(self.server.headers["Content-Length"]) > self.max_bytes
        return is_too_large and Reply(413, "<h1>413 Request Entity Too Large</h1>")


class Ollama(Provider):
    model, card, context = "gemma3:4b", {"owned_by": "library"}, 4096

    def image_tokens(self, width, height):
        return getattr(self, "tokens_per_image", 256)

    def keep(self, tokens):
        """Drop the oldest parts until the rest fit, and say nothing."""
        while sum(tokens) > self.context and len(tokens) > 1:
            tokens, self.has_dropped = tokens[1:], True
        return tokens
