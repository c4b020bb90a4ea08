"""A page with each episode's first and last frame, on which a wrong start shows at a glance."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from flora_assets.catalog.arrivals import find_recordings
from flora_assets.errors import EpisodeError
from flora_assets.lake.store import Lake
from flora_assets.sources.frames import decode, decoder_threads
from flora_assets.video.canvas import row
from flora_assets.video.clock import SECOND
from flora_assets.video.frame_plan import FramePlan
from flora_assets.video.recording import Recording

PAGE, _PICTURES = "episodes.html", "pictures"
_PIXELS_A_CAMERA, _AT_ONCE = 256 * 192, 1000
_TEMPLATES = Environment(
    loader=PackageLoader(__package__, ""), undefined=StrictUndefined, autoescape=True
)


@dataclass
class Shown:
    """One episode of a source."""

    episode_id: str
    task: str | None
    reasons: list[str]
    """What the scan found, or why it was left out."""
    pieces: dict[str, range] = field(default_factory=dict)
    """The frames that were written, by the name of their new episode."""
    cameras: int = 0
    pictures: list[tuple[str, float]] = field(default_factory=list)
    """The path and the time of each piece's first and last frame."""


def write_page(lake: Lake, episodes: Sequence[Shown], folder: Path) -> None:
    """Write the page and its pictures. An episode that was left out is shown whole."""
    (folder / _PICTURES).mkdir()
    for start in range(0, len(episodes), _AT_ONCE):
        some = {each.episode_id: each for each in episodes[start : start + _AT_ONCE]}
        found = [recording for _, recording in find_recordings(lake, list(some))]
        with decoder_threads() as threads:
            shown = [some[recording.episode_id] for recording in found]
            list(threads.map(_draw, found, shown, [folder] * len(found)))
    page = _TEMPLATES.get_template("contact_page.jinja").render(episodes=episodes)
    (folder / PAGE).write_text(page, "utf-8")


def _draw(recording: Recording, shown: Shown, folder: Path) -> None:
    pieces = shown.pieces.values() or [range(len(recording.clock.times))]
    times = tuple(int(recording.clock.times[rows[end]]) for rows in pieces for end in (0, -1))
    canvas = row(recording.cameras, _PIXELS_A_CAMERA * len(recording.cameras))
    shown.cameras = len(recording.cameras)
    with suppress(EpisodeError):  # It was left out for that, and the page says so.
        ((_, (jpegs,)),) = decode(recording, [[FramePlan(canvas, times, times)]])
        for time, jpeg in zip(times, jpegs, strict=True):
            (folder / (path := f"{_PICTURES}/{recording.revision}-{time}.jpg")).write_bytes(jpeg)
            shown.pictures.append((path, time / SECOND))
