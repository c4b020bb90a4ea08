"""Prompt templates: Jinja text in which printing a `FramePlan` inserts its frames."""

import re
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, Template, pass_context
from jinja2.runtime import Context

from flora_assets.errors import UsageError
from flora_assets.inference.request import SystemMessage
from flora_assets.labels.sandbox import BoundedEnvironment, render_bounded
from flora_assets.video.frame_plan import FramePlan

_FRAMES_PLACEHOLDER = "\0"
# A tokenizer would treat these as control tokens, even inside a task's text.
_CONTROL_TOKEN = re.compile(
    r"<(?=\||/?(think|image|video|tool_\w+|\w+_of_utterance|fake_token\w+|global-img|row_\w+)>)"
)


@pass_context
def _format_value(context: Context, value: object) -> str:
    """Convert a template value to text. A frame plan is collected and leaves a placeholder."""
    if isinstance(value, FramePlan):
        context["_frame_plans"].append(value)
        return _FRAMES_PLACEHOLDER
    return as_text(f"{value:g}" if isinstance(value, float) else str(value))


def as_text(text: str) -> str:
    """Escape text so that it cannot act as a control token or a frame placeholder."""
    return _CONTROL_TOKEN.sub("< ", text.replace(_FRAMES_PLACEHOLDER, ""))


_JINJA = BoundedEnvironment(
    undefined=StrictUndefined, finalize=_format_value, trim_blocks=True, lstrip_blocks=True
)


@pass_context
def _system(context: Context, text: str) -> str:
    """The filter `system`, which moves its text into the system message."""
    context["_system"].append(text.strip())
    return ""


_JINJA.filters["system"] = _system


@lru_cache
def _compile(template: str) -> Template:
    return _JINJA.bounded_template(template.replace(_FRAMES_PLACEHOLDER, ""))


def render_text(template: str, **values: Any) -> str:
    """Render a template that contains no frames."""
    return render_bounded(_compile(template), values)


def render_prompt(label: str, template: str, **values: Any) -> tuple[str | FramePlan, ...]:
    """Render a label's prompt template into a sequence of texts and frame plans."""
    frame_plans: list[FramePlan] = []
    system: list[str] = []
    try:
        text = render_text(template, _frame_plans=frame_plans, _system=system, **values)
        first, *rest = text.split(_FRAMES_PLACEHOLDER)
    except Exception as error:  # A template is the user's code, and may raise anything.
        raise UsageError(f"{label}.prompt: {error}. It is given: {', '.join(values)}.") from error
    if not frame_plans or len(frame_plans) != len(rest):
        raise UsageError(
            f"{label}.prompt: it must show the frames. It is given: {', '.join(values)}."
        )
    parts: list[str | FramePlan] = [SystemMessage("\n".join(system)), first.lstrip()]
    for frame_plan, text in zip(frame_plans, rest, strict=True):
        parts += [frame_plan, text.lstrip()]
    return tuple(part for part in parts if part)
