"""Reading the signals that a source keeps beside an episode's video."""

import math

from flora_assets.errors import EpisodeError
from flora_assets.signals.columns import (
    MAX_CHANNELS,
    TIMESTAMP,
    Signals,
    is_takeover,
    on_clock,
    result_kind,
)
from flora_assets.sources.base import format_of
from flora_assets.sources.listing import has_changed, reading
from flora_assets.video.recording import Recording, Track


def read_signals(track: Track | None, main_camera: Track) -> Signals:
    """Return an episode's state and action as they are stored, or raise why there are none."""
    return only_signals(read_columns(track, main_camera))


def read_columns(track: Track | None, main_camera: Track) -> Signals:
    """Return an episode's signals, and any columns of its times, verdicts or takeovers."""
    if track is None:
        raise EpisodeError("no_signals", "the source has no state or action")
    source_format = format_of(track)
    source_format.require_extra()
    try:
        with reading(track.uri):
            found = source_format.read_signals(track, main_camera)
    except EpisodeError as error:
        status = "source_changed" if has_changed(track) else "bad_signals"
        raise EpisodeError(status, str(error)) from error
    except (ValueError, TypeError, LookupError) as error:
        message = f"{track.uri}: its state or action is not rows of numbers ({error})"
        raise EpisodeError("bad_signals", message) from error
    return {n: c for n, c in sorted(found.items()) if len(c.values) and 0 < c.width <= MAX_CHANNELS}


def only_signals(columns: Signals) -> Signals:
    """Return the columns that are state or action, or raise if there are none."""
    others = {TIMESTAMP, *filter(result_kind, columns), *filter(is_takeover, columns)}
    signals = {name: each for name, each in columns.items() if name not in others}
    if not signals:
        raise EpisodeError("no_signals", "the source has no state or action for it")
    return signals


def last_results(columns: Signals) -> dict[str, float | bool]:
    """Return the source's `last_success` and `last_reward`, as far as it has them."""
    last = {result_kind(name): float(each.values[-1, 0]) for name, each in columns.items()}
    known = {kind: value for kind, value in last.items() if kind and math.isfinite(value)}
    return {f"last_{kind}": v > 0.5 if kind == "success" else v for kind, v in known.items()}


def signals_of(recording: Recording) -> Signals:
    """Return an episode's state and action with one row for each frame, or raise why not."""
    return on_clock(read_signals(recording.signals, recording.tracks[0]), recording.clock)
