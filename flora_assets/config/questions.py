"""The user's own questions about episodes and actions."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from flora_assets.config.section import ANY_CASE, Section
from flora_assets.core.limits import MAX_TASK_CHARACTERS
from flora_assets.errors import UsageError

_Choice = Annotated[
    str, BeforeValidator(lambda text: str(text).strip()), Field(pattern=r"^[^\n]+$")
]
AROUND_ANSWERS = " \n\t\"'`*."
_TYPES_IN_JSON = {"boolean": "bool", "integer": "integer", "number": "number", "string": "text"}


def plain(answer: str) -> str:
    """Return an answer as it is compared with the choices."""
    return answer.strip(AROUND_ANSWERS).lower()


class UserQuestion(Section):
    """A question whose answers become a column of `clips`."""

    name: Annotated[str, ANY_CASE] = Field(pattern=r"^[a-z][a-z0-9_]*$", max_length=60)
    """The column's name: letters, digits and `_`."""
    ask: str = Field(min_length=1, max_length=MAX_TASK_CHARACTERS)
    """The question, as the model gets it."""
    type: Annotated[Literal["bool", "number", "integer", "text"] | None, ANY_CASE] = None
    """By default `bool`, for yes or no, unless it has `choices`."""
    choices: tuple[_Choice, ...] = Field((), max_length=100)
    """The answers to choose from."""
    minimum: float | None = None
    """For a number: an answer below this is a bad one."""
    maximum: float | None = None
    """For a number: an answer above this is a bad one."""
    per: Annotated[Literal["episode", "action"], ANY_CASE] = "episode"
    """Whether it is asked once for an episode, or about each action."""

    @property
    def kind(self) -> str:
        """`choice`, or its type."""
        return "choice" if self.choices else self.type or "bool"

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.choices and self.type not in (None, "text"):
            raise ValueError(f"it has choices, so its type cannot be {self.type}")
        if self.choices and not len(self.choices) == len(set(map(plain, self.choices))) > 1:
            raise ValueError("it needs at least two choices that differ in more than case or marks")
        if (self.minimum, self.maximum) != (None, None) and self.kind not in ("number", "integer"):
            raise ValueError('minimum and maximum need type = "number" or "integer"')
        return self

    def to_variant(self) -> dict[str, Any]:
        """Return the question as a label spec stores and hashes it."""
        return self.model_dump(mode="json", exclude_defaults=True) | {"type": self.kind}


def questions_of(model: type[BaseModel]) -> list[dict[str, Any]]:
    """Make a question of each field of a Pydantic model. Its description is what is asked."""
    schema, questions = model.model_json_schema(), []
    for name, field in schema["properties"].items():
        if reference := field.get("$ref"):
            field = schema["$defs"][reference.rpartition("/")[2]] | {"description": None} | field
        kind = {"choices": field["enum"]} if "enum" in field else None
        if kind is None and field.get("type") in _TYPES_IN_JSON:
            kind = {"type": _TYPES_IN_JSON[field["type"]]}
        if kind is None or not field.get("description"):
            raise UsageError(
                f"{model.__name__}.{name} needs Field(description=...) with the question, and "
                "the type bool, int, float, str, Literal or Enum."
            )
        own = {key: field[key] for key in ("minimum", "maximum", "per") if key in field}
        per = {"per": schema.get("per", "episode")}
        questions.append({"name": name, "ask": field["description"]} | kind | per | own)
    return questions
