"""Reading `recorded_at` as people and spreadsheets write it."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime

from dateutil import parser

_YEAR_LAST = re.compile(r"(?<![\d:/.-])(\d{1,2})[-/.](\d{1,2})[-/.]\d{4}\b")
_EPOCH = re.compile(r"(\d{10})(?:\.(\d*)|((?:\d{3})*))")
_AS_IN_A_FILE_NAME = re.compile(r"(\d{4})[-_](\d\d)[-_](\d\d)[-_T ](\d\d)[-_](\d\d)(?:[-_](\d\d))?")
# dateutil reads the sign of UTC+2 as POSIX does, which is the opposite of what people mean.
_NAME_BEFORE_OFFSET = re.compile(r"(UTC|GMT)\s*(?=[+-]\d)")


def read_times(values: Iterable[object], note: Callable[[str], None]) -> list[datetime | None]:
    """Return each value as a time in UTC, or None. One note says why any could not be read.

    Whether `03/04/2026` is in March or April is taken from the dataset's other dates.
    """
    texts = ["" if value is None else str(value).strip() for value in values]
    pairs = [(int(m[1]), int(m[2])) for m in map(_YEAR_LAST.search, texts) if m]
    orders = {first > 12 for first, second in pairs if max(first, second) > 12}
    is_day_first = next(iter(orders)) if len(orders) == 1 else None
    times, problems = list[datetime | None](), []
    for text in texts:
        try:
            times.append(_read(text, is_day_first) if text else None)
        except (ValueError, OverflowError) as error:
            times.append(None)
            problems.append(f"{text[:40]!r} {error}")
    if problems:
        note(
            f"recorded_at is left empty in {len(problems):,} of its episodes: {problems[0]}. "
            "Write it as 2026-12-25 09:30."
        )
    return times


def _read(text: str, is_day_first: bool | None) -> datetime:
    if parts := _AS_IN_A_FILE_NAME.fullmatch(text):
        text = "{}-{}-{} {}:{}:{}".format(*parts.groups("00"))
    text = _NAME_BEFORE_OFFSET.sub("", text)
    if epoch := _EPOCH.fullmatch(text):
        return datetime.fromtimestamp(float(f"{epoch[1]}.{epoch[2] or epoch[3] or 0}"), UTC)
    with suppress(ValueError):
        return _in_utc(datetime.fromisoformat(text))
    numbers = [int(each) for each in match.groups()] if (match := _YEAR_LAST.search(text)) else []
    if numbers and is_day_first is None and max(numbers) <= 12 and numbers[0] != numbers[1]:
        raise ValueError("is ambiguous, since the day or the month may come first")
    if not re.search(r"\d{4}", text):
        raise ValueError("is ambiguous, since it has no year of four digits")
    day_first = bool(numbers and is_day_first)
    try:
        # The parser takes any part that is absent from its default, so two defaults expose that.
        one, other = (
            parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone)
            for default in (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC))
        )
    except parser.ParserError:
        raise ValueError("is not a date") from None
    if one != other:
        raise ValueError("is not a whole date")
    return _in_utc(one)


def _zone(name: str | None, offset: int | None) -> int:
    if offset is None and name:
        raise ValueError(
            f"needs an offset such as -08:00, since {name} may stand for several zones"
        )
    return offset or 0


def _in_utc(time: datetime) -> datetime:
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
