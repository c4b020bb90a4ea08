"""A taxonomy: the phrasings of each skill and failure mode, and the names of each object."""

from functools import cache
from pathlib import Path
from typing import Annotated, Self, TypeAlias

from pydantic import Field, model_validator

from flora_assets.config.files import read_document
from flora_assets.config.section import ANY_CASE, ONE_OR_MANY, Section

_SHIPPED = Path(__file__).with_name("taxonomy.toml")

_Text: TypeAlias = Annotated[str, ANY_CASE, Field(pattern=r"^\w", max_length=100)]
Phrasings: TypeAlias = dict[_Text, Annotated[tuple[_Text, ...], ONE_OR_MANY]]


class Taxonomy(Section):
    """The phrases that map to each skill and object in captions, and failure mode in rationales."""

    extends: bool = True
    """Also keep the shipped phrases that this taxonomy does not redefine."""
    skills: Phrasings = Field(default_factory=dict)
    objects: Phrasings = Field(default_factory=dict)
    failures: Phrasings = Field(default_factory=dict)

    @model_validator(mode="after")
    def _a_phrase_has_one_meaning(self) -> Self:
        for phrasings in (self.skills, self.objects, self.failures):
            owners: dict[str, str] = {}
            for name, phrases in phrasings.items():
                for phrase in phrases:
                    if owners.setdefault(phrase, name) != name:
                        raise ValueError(f"{phrase!r} is under both {owners[phrase]} and {name}")
        return self

    def layers(self) -> list["Taxonomy"]:
        """Return the taxonomies to apply, in order. A later one overrides an earlier one."""
        return [_shipped(), self] if self.extends else [self]


@cache
def _shipped() -> Taxonomy:
    return read_document(_SHIPPED, Taxonomy)


def read_taxonomy(path: str | None) -> Taxonomy:
    """Read a taxonomy file, or return the default taxonomy if there is no path."""
    return read_document(Path(path), Taxonomy) if path else Taxonomy()
