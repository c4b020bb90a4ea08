"""Where a gripper is in a dataset's signals."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from flora_assets.config.section import ANY_CASE, Section, Share

_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, int) else value)


class Gripper(Section):
    """One gripper or hand. What is left out is found from the data."""

    column: str
    """The column that records it, such as `observation.state`."""
    channels: Annotated[tuple[NonNegativeInt, ...], _ONE_OR_MANY] = Field((0,), min_length=1)
    """Its places in that column, from 0. A hand may have several."""
    hand: Annotated[Literal["left", "right"] | None, ANY_CASE] = None
    """Which arm it is on, if there are two."""
    closed: Annotated[Literal["low", "high"] | None, ANY_CASE] = None
    """Whether its value is low or high when it is closed."""
    open_at: float | None = None
    """Its value when fully open."""
    closed_at: float | None = None
    """Its value when fully closed."""
    rest: Share | None = None
    """How closed it is while the robot rests, from 0 to 1. Resting is no grip."""
    end: Share | None = None
    """How closed it is at the end of most episodes. It helps to tell one that is flipped."""

    @property
    def name(self) -> str:
        """Its column and channels, such as `action[6]`."""
        return f"{self.column}[{','.join(map(str, self.channels))}]"

    @property
    def direction(self) -> Literal["low", "high"] | None:
        """Which end is closed, if `closed` or the two levels say so."""
        if self.open_at is None or self.closed_at is None:
            return self.closed
        return "low" if self.closed_at < self.open_at else "high"

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.open_at is not None and self.open_at == self.closed_at:
            raise ValueError("open_at and closed_at must differ")
        if self.closed not in (None, self.direction):
            raise ValueError(f"open_at and closed_at say that closed is {self.direction}")
        return self
