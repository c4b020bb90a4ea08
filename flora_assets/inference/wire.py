"""Requests and answers as OpenAI-style chat JSON, with vLLM's extensions."""

from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from flora_assets.config.schema import Model
from flora_assets.inference.request import Answer, Request, Sample, Token
from flora_assets.video.render import Jpegs

Json = dict[str, Any]


def request_body(model: Model, request: Request, jpegs: Jpegs) -> Json:
    as_video = request.travels_as_video(model)
    content = _video_parts(request, jpegs) if as_video else _image_parts(request, jpegs)
    optional = {"temperature": request.temperature, "seed": request.seed, "n": request.samples}
    body: Json = {
        "model": model.name,
        "messages": [{"role": "user", "content": list(content)}],
        **{name: value for name, value in optional.items() if name not in model.omit},
        **(_vllm_fields if model.api == "vllm" else _openai_fields)(model, request),
    }
    if request.logprobs and "logprobs" not in model.omit:
        body |= {"logprobs": True, "top_logprobs": 20}
    return body


def _vllm_fields(model: Model, request: Request) -> Json:
    fields: Json = {
        "max_tokens": request.max_tokens,
        "chat_template_kwargs": {"enable_thinking": request.thinking},
    }
    if request.travels_as_video(model):
        # Without both keys, vLLM silently keeps 32 frames and times them at 1 fps.
        fields["media_io_kwargs"] = {"video": {"num_frames": -1, **_clock(request)}}
    if model.constrain:
        schema = request.json_schema
        fields["structured_outputs"] = {"json": schema} if schema else {"regex": request.regex}
    if request.thinking:
        fields["thinking_token_budget"] = request.thinking_budget
    return fields


def _openai_fields(model: Model, request: Request) -> Json:
    fields: Json = {"max_completion_tokens": request.max_tokens}
    if model.constrain and request.json_schema:
        schema = {"name": "answer", "strict": True, "schema": request.json_schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return fields


def _clock(request: Request) -> Json:
    if request.fps:
        return {"fps": request.fps}
    # One setting covers all of a request's videos, so they share their times.
    milliseconds = [round(shown / 1000) for shown in request.frame_plans[0].shown]
    total = max(milliseconds[-1] + 1, len(milliseconds))
    return {"fps": 1000, "frames_indices": milliseconds, "total_num_frames": total}


def _video_parts(request: Request, jpegs: Jpegs) -> Iterator[Json]:
    clips = iter(jpegs)
    for part in request.parts:
        if isinstance(part, str):
            yield {"type": "text", "text": part}
        else:
            frames = b",".join(map(b64encode, next(clips))).decode()
            yield {"type": "video_url", "video_url": {"url": f"data:video/jpeg;base64,{frames}"}}


def _image_parts(request: Request, jpegs: Jpegs) -> Iterator[Json]:
    for part in request.as_images(jpegs):
        if isinstance(part, str):
            yield {"type": "text", "text": part}
        else:
            url = f"data:image/jpeg;base64,{b64encode(part).decode()}"
            yield {"type": "image_url", "image_url": {"url": url}}


def read_answer(body: Json) -> Answer:
    usage = body.get("usage") or {}
    samples = tuple(map(_sample, body["choices"]))
    if not samples:
        raise ValueError("no choices")
    return Answer(samples, usage.get("prompt_tokens"), usage.get("completion_tokens"))


def _sample(choice: Json) -> Sample:
    message = choice["message"]
    entries = (choice.get("logprobs") or {}).get("content") or []
    return Sample(
        text=_storable(message.get("content")),
        finished=choice.get("finish_reason") in ("stop", None),
        reasoning=_storable(message.get("reasoning") or message.get("reasoning_content")) or None,
        tokens=tuple(map(_token, entries)),
    )


def _token(entry: Json) -> Token:
    has_digit = any(character.isdigit() for character in entry["token"])
    top = (entry.get("top_logprobs") or []) if has_digit else []
    # Under a grammar the list is padded with junk at -9999.
    likely = {_storable(t["token"]): t["logprob"] for t in top if t["logprob"] > -9999}
    return Token(_storable(entry["token"]), likely)


def _storable(text: str | None) -> str:
    """JSON can carry half a surrogate pair, which Arrow cannot."""
    return (text or "").encode(errors="replace").decode()
