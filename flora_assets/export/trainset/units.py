"""Keeping apart the episodes whose columns look alike, but mean something else."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from flora_assets.config.gripper import Gripper
from flora_assets.errors import EpisodeError
from flora_assets.export.trainset.rows import Signature, trained_on
from flora_assets.lake.table import Row
from flora_assets.signals.columns import Signals
from flora_assets.signals.own_gripper import own_gripper, with_levels
from flora_assets.signals.traits import Traits
from flora_assets.sources.rows import StoredRows

_GRIPPER_RATIO = 5


@dataclass(frozen=True, eq=False)
class Units:
    """The units and the grippers' directions of some episodes, as the first of them shows them."""

    episode_id: str
    traits: Traits
    signals: Signals
    fps: float
    grippers: dict[str, Gripper]
    """Those that the scan knows, by name, with these episodes' levels."""

    def differences(self, other: "Units") -> Iterator[str]:
        """Say what another episode has otherwise."""
        for name in other.traits.other_units(self.traits):
            yield f"{name} is in other units"
        for name, gripper in (other.grippers | self.grippers).items():
            with suppress(EpisodeError):  # It has no such gripper.
                if (ratio := other._travel(gripper) / self._travel(gripper)) < 0:
                    yield f"the gripper {name} closes the other way"
                elif not 1 / _GRIPPER_RATIO < ratio < _GRIPPER_RATIO:
                    yield f"the gripper {name} is in other units"

    def _travel(self, gripper: Gripper) -> float:
        """Return how far it goes from open to closed, by the scan or else by the signals."""
        own = self.grippers.get(gripper.name) or own_gripper(self.signals, gripper, self.fps)
        return (own.closed_at or 0) - (own.open_at or 0)


@dataclass
class KnownUnits:
    """The units that an export has met so far."""

    notices: list[str]
    _by_signature: dict[Signature, list[Units]] = field(default_factory=lambda: defaultdict(list))

    def of(
        self,
        episode_id: str,
        signature: Signature,
        rows: StoredRows,
        usual: Sequence[Gripper],
        scan: Row,
    ) -> Units:
        """Return the units that an episode shares with earlier ones, or else new ones."""
        levels = {each["name"]: each for each in scan.get("grippers") or ()}
        grippers = {
            each.name: with_levels(each, found["open_at"], found["closed_at"])
            for each in usual
            if (found := levels.get(each.name))
        }
        signals = trained_on(rows)
        own = Units(episode_id, Traits.of_sizes(signals), signals, signature.fps, grippers)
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
