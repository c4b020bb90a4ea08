"""A Jinja sandbox that also bounds a template's work, so that a runaway loop is refused at once."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from contextvars import ContextVar
from itertools import count
from typing import Any

from jinja2 import Template, nodes
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from flora_assets.core.limits import MAX_SETTINGS_BYTES, MAX_TEMPLATE_STEPS

_STEPS: ContextVar[Iterator[int]] = ContextVar("steps")
_MAX_NUMBER_BITS = 1024


class BoundedEnvironment(SandboxedEnvironment):
    """Counts every turn of a loop and every call, and refuses huge products and powers."""

    intercepted_binops = frozenset({"*", "**"})

    def bounded_template(self, source: str) -> Template:
        """Compile a template whose loops are counted."""
        self.filters["_counted"] = _counted
        tree = self.parse(source)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "_counted", [], [], None, None, lineno=loop.lineno)
        return self.from_string(tree.set_environment(self))  # type: ignore[arg-type]

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function or a macro, as one step."""
        _take_step()
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Multiply, or raise to a power, unless the result would be huge."""
        numbers = [each for each in (left, right) if isinstance(each, int)]
        lengths = [len(each) for each in (left, right) if isinstance(each, Sized)]
        bits = sum(number.bit_length() for number in numbers)
        if operator == "**" and len(numbers) == 2:
            bits = left.bit_length() * right
        is_too_long = lengths and numbers and lengths[0] * numbers[0] > MAX_SETTINGS_BYTES
        if bits > _MAX_NUMBER_BITS or is_too_long:
            raise ValueError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


def render_bounded(template: Template, values: Mapping[str, Any]) -> str:
    """Render a template, or raise if it takes too many steps or gives too much text."""
    _STEPS.set(count(1))
    parts, length = [], 0
    for part in template.generate(values):
        parts.append(part)
        if (length := length + len(part)) > MAX_SETTINGS_BYTES:
            raise ValueError(f"its text is over the limit of {MAX_SETTINGS_BYTES:,} characters")
    return "".join(parts)


def _counted(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _take_step()
        yield item


def _take_step() -> None:
    if next(_STEPS.get()) > MAX_TEMPLATE_STEPS:
        raise ValueError(f"its loops and calls are over the limit of {MAX_TEMPLATE_STEPS:,} steps")
