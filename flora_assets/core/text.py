"""Numbers and text as people read them."""

import re
from itertools import groupby

_MAX_RANGES = 20

# Terminal escape sequences, control characters but the line feed, marks that reverse the direction
# of text, and halves of surrogate pairs.
_UNPRINTABLE = re.compile(
    r"\x1b\[[\d;]*[A-Za-z]|[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
LIMB = r"(?:hands?|grippers?|arms?|end.effectors?|fingers?|thumb)"
_SIDE = re.compile(rf"\b(left|right)(?: and (left|right))? (?:robot\w* |index )?{LIMB}\b")
_BOTH = re.compile(rf"\b(?:both|two) (?:\w+ ){{0,2}}{LIMB}\b|\bbimanual")


def named_hand(caption: str) -> str | None:
    """Return which hand an English caption names: `left`, `right`, `both` or None."""
    text = " ".join(caption.lower().split())
    sides = {side for pair in _SIDE.findall(text) for side in pair if side}
    return "both" if len(sides) > 1 or _BOTH.search(text) else next(iter(sides), None)


def without_control_characters(text: str) -> str:
    """Return text that is safe to store, export and print. A tab becomes a space."""
    return _UNPRINTABLE.sub("", text.replace("\t", " "))


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 batch" or "1,200 batches"."""
    plural = "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def length(hours: float) -> str:
    """Return a length of time in hours, minutes or seconds, whichever suits it."""
    if hours >= 1:
        return f"{hours:,.1f} h"
    return f"{hours * 60:.1f} min" if hours * 60 >= 2 else f"{hours * 3600:.0f} s"


def money(amount: float | None) -> str:
    """Return an amount without a currency, with more decimals if it is small."""
    if amount is None:
        return ""
    return f"{amount:,.2f}" if amount >= 1 or not amount else f"{amount:.3g}"


def number(value: float | None) -> str:
    """Return a metric to three decimals."""
    return "" if value is None else f"{value:.3f}"


def interval(low: float | None, high: float | None) -> str:
    """Return a confidence interval, such as "0.120 to 0.480"."""
    return "" if low is None else f"{number(low)} to {number(high)}"


def ranges(keys: list[str]) -> str:
    """Shorten a list of keys to text such as "0, 3, 5-99"."""
    runs = groupby(enumerate(keys), lambda k: int(k[1]) - k[0] if k[1].isdecimal() else k[1])
    spans = [[key for _, key in run] for _, run in runs]
    parts = [f"{span[0]}-{span[-1]}" if span[1:] else span[0] for span in spans]
    return ", ".join(parts[:_MAX_RANGES]) + (", ..." if parts[_MAX_RANGES:] else "")


def natural_order(text: str) -> list[str | int]:
    """Return a key that sorts `take2` before `take10`."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]{1,99})", text))]
