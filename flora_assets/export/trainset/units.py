"""Keeping apart the episodes whose columns look alike, but mean something else."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from flora_assets.export.trainset.rows import Signature, trained_on
from flora_assets.lake.table import Row
from flora_assets.signals.traits import Traits
from flora_assets.sources.rows import StoredRows

_GRIPPER_RATIO = 5


@dataclass(frozen=True, eq=False)
class Units:
    """The units and the grippers' directions of some episodes, as the first of them shows them."""

    episode_id: str
    traits: Traits
    grippers: dict[str, float]
    """By name, how far each goes from open to closed."""

    def differences(self, other: "Units") -> Iterator[str]:
        """Say what another episode has otherwise."""
        for name in other.traits.other_units(self.traits):
            yield f"{name} is in other units"
        for name in self.grippers.keys() & other.grippers.keys():
            if (ratio := other.grippers[name] / self.grippers[name]) < 0:
                yield f"the gripper {name} closes the other way"
            elif not 1 / _GRIPPER_RATIO < ratio < _GRIPPER_RATIO:
                yield f"the gripper {name} is in other units"


@dataclass
class KnownUnits:
    """The units that an export has met so far."""

    notices: list[str]
    _by_signature: dict[Signature, list[Units]] = field(default_factory=lambda: defaultdict(list))

    def of(self, episode_id: str, signature: Signature, rows: StoredRows, scan: Row) -> Units:
        """Return the units that an episode shares with earlier ones, or else new ones."""
        grippers = {g["name"]: g["closed_at"] - g["open_at"] for g in scan.get("grippers") or ()}
        own = Units(episode_id, Traits.of_sizes(trained_on(rows)), grippers)
        known = self._by_signature[signature]
        for units in (units for units in known if not any(units.differences(own))):
            units.grippers.update(grippers | units.grippers)
            return units
        if known:
            self.notices.append(
                f"{episode_id} and any like it get a dataset of their own: compared with "
                f"{known[0].episode_id}, {next(known[0].differences(own))}."
            )
        known.append(own)
        return own
