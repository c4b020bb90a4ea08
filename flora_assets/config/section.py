"""The base class and field types that all settings sections share."""

from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)

Pixels: TypeAlias = Annotated[int, Field(ge=4096, le=2**24)]
Frames: TypeAlias = Annotated[int, Field(ge=2, le=2048, multiple_of=2)]
Hertz: TypeAlias = Annotated[float, Field(ge=0.1, le=60)]
Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """A frozen group of settings. Keys may be in any letter case, and unknown keys are errors."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        defer_build=True,  # Most commands validate few sections, and `flora sql` none.
    )

    @model_validator(mode="before")
    @classmethod
    def _keys_in_any_case(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        folded = {str(key).strip().lower().replace("-", "_"): value for key, value in data.items()}
        if len(folded) < len(data):
            raise ValueError("a key is given twice, in different letter case")
        return folded
