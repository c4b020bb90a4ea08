"""Reading the signals that a source keeps beside an episode's video."""

from flora_assets.errors import EpisodeError
from flora_assets.signals.columns import MAX_CHANNELS, Signals, on_clock
from flora_assets.sources.base import format_of
from flora_assets.sources.listing import has_changed, reading
from flora_assets.video.recording import Recording, Track


def read_signals(track: Track | None, main_camera: Track) -> Signals:
    """Return an episode's state and action as they are stored, or raise why there are none."""
    if track is None:
        raise EpisodeError("no_signals", "the source has no state or action")
    source_format = format_of(track)
    source_format.require_extra()
    try:
        with reading(track.uri):
            found = source_format.read_signals(track, main_camera)
    except EpisodeError as error:
        raise EpisodeError(
            "source_changed" if has_changed(track) else "bad_signals", str(error)
        ) from error
    except (ValueError, TypeError, LookupError) as error:
        message = f"{track.uri}: its state or action is not rows of numbers ({error})"
        raise EpisodeError("bad_signals", message) from error
    usable = {n: c for n, c in found.items() if len(c.values) and 0 < c.width <= MAX_CHANNELS}
    if not usable:
        raise EpisodeError("no_signals", f"{track.uri} has no state or action for it")
    return dict(sorted(usable.items()))


def signals_of(recording: Recording) -> Signals:
    """Return an episode's state and action with one row for each frame, or raise why not."""
    return on_clock(read_signals(recording.signals, recording.tracks[0]), recording.clock)
