"""The source formats that Flora knows, built in or from other packages."""

from typing import TYPE_CHECKING

from flora_assets.core.registry import Registry

if TYPE_CHECKING:
    from flora_assets.sources.base import SourceFormat

# A source is read by the first format that detects it.
FORMATS: "Registry[type[SourceFormat]]" = Registry(
    "flora.formats",
    {
        "lerobot": "flora_assets.sources.lerobot:LeRobot",
        "rlds": "flora_assets.sources.rlds:Rlds",
        "zarr": "flora_assets.sources.replay_buffer:ReplayBuffer",
        "list": "flora_assets.sources.episode_list:EpisodeTable",
        "videos": "flora_assets.sources.folder:VideoFolder",
        "mcap": "flora_assets.sources.ros:Bags",
        "hdf5": "flora_assets.sources.hdf5:Hdf5",
    },
)
