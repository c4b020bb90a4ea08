"""The scan of one source, without a lake or Dagster."""

from types import SimpleNamespace

from flora_assets.catalog.robot import current_robot
from flora_assets.config.schema import Settings, Source
from flora_assets.core.storage import to_uri
from flora_assets.labels.catalog import label_specs, make_label
from flora_assets.signals.robot import Robot
from flora_assets.sources.discovery import list_datasets, list_episodes
from tests.support.builders import probed


def scanned(path, **settings):
    """Each readable episode's row of `motion` with its `spans` of grips, by key, and the notes."""
    (listing,) = list_datasets(Source(path=to_uri(str(path)), **settings))
    episodes = {e.key: e for e in list_episodes(listing) if e.tracks and not e.error}
    recordings = {key: probed(episode) for key, episode in episodes.items()}
    hashed = {f"{listing.source.name}/{key}": each for key, each in recordings.items()}
    changes = SimpleNamespace(listing=listing, episodes=episodes, hashed=hashed.get)
    robot = current_robot(changes, None) or Robot()
    specs = label_specs(Settings(), listing.source, robot)
    motion, grips = make_label(specs["motion"]), make_label(specs["grips"])
    rows = {}
    for key, recording in recordings.items():
        spans = [(round(g["start_s"], 1), round(g["end_s"], 1)) for g in grips.compute(recording)]
        rows[key] = motion.compute(recording)[0] | {"spans": spans, "recording": recording}
    return rows, " ".join([*listing.notes, robot.note])
