"""What the scan's labels share. They need no model, and run before every other label."""

from typing import Any, ClassVar, TypeVar

from flora_assets.config.gripper import Gripper
from flora_assets.config.schema import Source
from flora_assets.config.section import Section
from flora_assets.labels.base import ComputedLabel
from flora_assets.signals.robot import Robot


class ScanOptions(Section):
    """Filled in for each dataset from its signals, so flora.toml has no table for them."""

    grippers: tuple[Gripper, ...] = ()


Options = TypeVar("Options", bound=ScanOptions)


class ScanLabel(ComputedLabel[Options]):
    """A label of the scan. Its rows are evidence, and never count as failures."""

    group = "signals"
    is_scan: ClassVar[bool] = True
    reads_signals = True

    @classmethod
    def source_options(cls, options: Options, source: Source, robot: Robot) -> dict[str, Any]:
        return {name: getattr(robot, name) for name in cls.options_type.model_fields}
