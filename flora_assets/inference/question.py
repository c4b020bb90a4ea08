"""A request together with how to read its answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from flora_assets.inference.request import Answer, BadAnswerError, Request

Value = TypeVar("Value")


@dataclass(frozen=True)
class Failure:
    """Why there is no value. It becomes a row with this status."""

    status: str
    error: str
    raw_answer: str | None = None


IMPORTED = Failure("imported", "no model was asked, since the label was imported")


@dataclass(frozen=True)
class Question(Generic[Value]):
    """A request about part of an episode, with the function that parses its answer."""

    kind: str
    start: int
    end: int
    """`start` and `end` are the part of the episode that it is about, in microseconds."""
    request: Request
    parse: Callable[[Answer], Value]
    only_if_stored: bool = False
    """If true, the model is not asked, and without a stored answer the result is `IMPORTED`."""

    def read(self, answer: Answer) -> Value | Failure:
        """Parse an answer, or return why it cannot be parsed."""
        try:
            return self.parse(answer)
        except BadAnswerError as error:
            return Failure("parse_failed", str(error), answer.samples[0].text)

    def replay(self, attempts: Mapping[int, Answer]) -> Value | Failure | None:
        """Return the first stored answer that parses, else the last failure, else None."""
        result: Value | Failure | None = IMPORTED if self.only_if_stored else None
        for attempt in sorted(attempts):
            result = self.read(attempts[attempt])
            if not isinstance(result, Failure):
                break
        return result

    def attempts_left(self, attempts: Mapping[int, Answer], allowed: int, *, again: bool) -> range:
        """Return the attempts still to make. `again` allows a new round after a failed one."""
        if self.only_if_stored or (attempts and not isinstance(self.replay(attempts), Failure)):
            return range(0)
        made = max(attempts, default=0)
        return range(made + 1, allowed + 1 + (made if again and made >= allowed else 0))
