"""Prompt templates: Jinja text in which `{{ a_clip }}` stands for that clip's frames."""

import re
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, Template, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from flora_assets.errors import UsageError
from flora_assets.video.frame_plan import FramePlan

_FRAMES = "\0"
# A tokenizer would take these for its own control tokens, even inside a task.
_CONTROL_TOKEN = re.compile(
    r"<(?=\||/?(think|image|video|tool_\w+|\w+_of_utterance|fake_token\w+|global-img|row_\w+)>)"
)


@pass_context
def _print(context: Context, value: object) -> str:
    if isinstance(value, FramePlan):
        context["_clips"].append(value)
        return _FRAMES
    return as_text(f"{value:g}" if isinstance(value, float) else str(value))


def as_text(text: str) -> str:
    return _CONTROL_TOKEN.sub("< ", text.replace(_FRAMES, ""))


_JINJA = SandboxedEnvironment(
    undefined=StrictUndefined, finalize=_print, trim_blocks=True, lstrip_blocks=True
)


@lru_cache
def _compile(template: str) -> Template:
    return _JINJA.from_string(template.replace(_FRAMES, ""))


def render_text(template: str, **values: Any) -> str:
    return _compile(template).render(**values)


def render_prompt(label: str, template: str, **values: Any) -> tuple[str | FramePlan, ...]:
    clips: list[FramePlan] = []
    try:
        first, *rest = render_text(template, _clips=clips, **values).split(_FRAMES)
    except Exception as error:  # A template is the user's code, and may raise anything.
        raise UsageError(f"{label}.prompt: {error}. It is given: {', '.join(values)}.") from error
    if not clips or len(clips) != len(rest):
        raise UsageError(
            f"{label}.prompt: it must show the frames. It is given: {', '.join(values)}."
        )
    parts: list[str | FramePlan] = [first.lstrip()]
    for clip, text in zip(clips, rest, strict=True):
        parts += [clip, text.lstrip()]
    return tuple(part for part in parts if part)
