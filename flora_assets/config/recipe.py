"""A recipe: which clips a manifest takes, and in what shares."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from flora_assets.config.files import read_document
from flora_assets.config.section import ANY_CASE, ONE_OR_MANY, Section, Share
from flora_assets.core.limits import MAX_CELLS
from flora_assets.core.storage import to_uri
from flora_assets.errors import UsageError

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}
_ONE_OR_MANY = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
IdlePart = Literal["start", "pauses", "end"]


class Recipe(Section):
    """The rules by which a manifest selects, balances and splits clips."""

    name: str = Field(pattern=r"^[^@\x00-\x1f]+$", max_length=200)
    """The manifest's name."""
    where: str = Field("", max_length=20_000)
    """A SQL condition on the columns of `clips`."""
    validation: Share = 0.05
    """The share of recordings that goes to the validation split."""
    seed: int = 0
    """The random seed for the split, and for choosing among equally good clips."""
    hours: float | None = Field(None, gt=0)
    """The budget, counting repeats and both splits. Without one, all clips are kept, weighted."""
    balance: Annotated[tuple[Annotated[str, ANY_CASE], ...], ONE_OR_MANY] = ("skill",)
    """Columns, metadata keys, `day`, `week` or `month`. Each combination of values is a cell."""
    targets: dict[str, Share] = Field(default_factory=dict, max_length=MAX_CELLS)
    """Shares by cell, such as `pour` or `"pour/left"`. Other cells divide what is left."""
    temperature: float = Field(2, ge=0.1)
    """A cell's share grows as its hours to the power 1/temperature. 1 keeps the natural shares."""
    max_repeats: float | None = Field(None, ge=1)
    """The highest weight. By default 1 with a budget, and 4 without."""
    unit: Annotated[Literal["clips", "episodes"], ANY_CASE] = "clips"
    """`episodes` takes whole episodes, and only those whose every clip passes."""
    recovery: Share | None = None
    """The share of the hours that goes to clips with `is_recovery`."""
    allow_tiny: bool = False
    """Also take labels from the tiny model, which is only meant to test the installation."""

    cut_idle: Annotated[tuple[Annotated[IdlePart, ANY_CASE], ...], ONE_OR_MANY] = ()
    """The [idle time](exports.md#idle-time) to leave out of a set: `start`, `pauses` or `end`."""
    cut_retries: bool = False
    """Leave [steps that took far longer than usual](exports.md#retries) out of a training set."""
    before_takeover_s: float = Field(0, ge=0)
    """The seconds before each [takeover](curation.md#takeovers) that a training set leaves out."""
    only_takeovers: bool = False
    """Give a training set only the frames in which a person had taken over."""

    split_by: str | None = None
    """A metadata key, `task`, `dataset`, `day`, `week` or `month`. A value stays in one split."""
    hold_out: Annotated[tuple[Annotated[str, BeforeValidator(str)], ...], _ONE_OR_MANY] = ()
    """The values of `split_by` that make up the validation split, in place of `validation`."""

    @property
    def effective_max_repeats(self) -> float:
        """`max_repeats`, with its default applied."""
        return self.max_repeats or (1 if self.hours else 4)

    @model_validator(mode="after")
    def _targets_fit(self) -> Self:
        if (total := sum(self.targets.values())) > 1 + 1e-6:
            raise ValueError(f"the targets add up to {total:g}, which is over 1")
        if self.hold_out and not self.split_by:
            raise ValueError("hold_out needs split_by, which says what its values are of")
        if len({cell.lower() for cell in self.targets}) < len(self.targets):
            raise ValueError("a target is given twice, in different letter case")
        return self


def locate_recipe(name: str, folder: Path) -> str:
    """Return the path of a recipe file in `folder`, or else of the shipped recipe of that name."""
    path = to_uri(name, folder)
    return str(SHIPPED[name]) if name in SHIPPED and not Path(path).is_file() else path


def read_recipes(paths: Iterable[str]) -> list[Recipe]:
    """Read recipe files. Two different recipes may not share a name."""
    recipes: dict[str, Recipe] = {}
    for path in paths:
        if not Path(path).exists():
            raise UsageError(f"There is no {path}. The shipped recipes are {', '.join(SHIPPED)}.")
        recipe = read_document(Path(path), Recipe)
        if recipes.setdefault(recipe.name, recipe) != recipe:
            raise UsageError(f"{path}: another recipe is also named {recipe.name!r}; rename one.")
    return list(recipes.values())
