"""Where each episode's frames are, in video files that hold many episodes.

A dataset states that three times: by a window of time, by a number of rows, and by the length of
the file. Merged and re-recorded datasets often contradict themselves. Where the evidence leaves
one reading it is taken, and otherwise the episodes in doubt are refused.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

_EDGE_FRAMES, _LENGTH_FRAMES = 0.75, 1.5
"""How far two times, and two lengths, may differ and still count as equal."""


@dataclass(frozen=True)
class Window:
    """An episode's place in one camera's files, as its metadata states it."""

    episode: int
    path: str
    start_s: float
    end_s: float
    rows: int | None


@dataclass(frozen=True)
class VideoLength:
    """What a video file's header says."""

    seconds: float
    fps: float

    @property
    def frames(self) -> float:
        """The number of frames, at a steady rate."""
        return self.seconds * self.fps


@dataclass
class Placement:
    """One camera's windows, once they have been checked."""

    corrected: dict[int, Window] = field(default_factory=dict)
    """By episode, the windows that differ from the stated ones."""
    doubts: dict[int, str] = field(default_factory=dict)
    """By episode, why its frames cannot be told."""
    notes: list[str] = field(default_factory=list)


def place_episodes(
    windows: Sequence[Window],
    files: Mapping[str, VideoLength],
    stated_fps: float,
    keyframes: Callable[[str], Collection[int]] = lambda path: (),
) -> Placement:
    """Check one camera's windows, given in the order of their episodes, against its files.

    `keyframes` returns the numbers of a file's keyframes. It is called only for a suspect file.
    """
    placement, by_file = Placement(), defaultdict(list)
    for window in windows:
        by_file[window.path].append(window)
    for path in sorted(set(by_file) & set(files)):
        _FileCheck(path, files[path], by_file[path], stated_fps, placement, keyframes).run()
    placement.doubts |= _exchanged_files(by_file, files)
    if unused := sorted(set(files) - set(by_file)):
        is_unsettled = placement.doubts or placement.corrected or set(by_file) - set(files)
        if is_unsettled and (laid_out := _laid_out(windows, files)):
            moved = {
                w.episode: w for w, old in zip(laid_out, windows, strict=True) if _differs(w, old)
            }
            note = f"some episodes point at the wrong video file, and none at {unused[0]}"
            return Placement(
                moved, notes=[f"{note}; placing them by their rows, which fit exactly"]
            )
        placement.notes.append(f"no episode points at {', '.join(unused[:3])}")
    return placement


@dataclass
class _FileCheck:
    """The check of the windows that point at one file."""

    path: str
    video: VideoLength
    windows: list[Window]
    stated_fps: float
    placement: Placement
    keyframes: Callable[[str], Collection[int]]

    def run(self) -> None:
        by_time = sorted(self.windows, key=lambda window: window.start_s)
        surplus = {window.episode: self._surplus(window) for window in by_time}
        gaps = self._gaps(by_time)
        is_end_to_end = max(map(abs, gaps[:-1])) < _EDGE_FRAMES and not any(surplus.values())
        if gaps[-1] and self._is_at_another_rate([w for w in by_time if not surplus[w.episode]]):
            if not self._place_by_rows(by_time):
                rates = f"{self.video.fps:.4g} frames a second, not the stated {self.stated_fps:g}"
                for window in by_time:
                    self._doubt(window, f"has {rates}, and fits neither the times nor the rows")
        elif is_end_to_end and gaps[-1] and (shifted := self._shifted(by_time, round(gaps[-1]))):
            change = f"{abs(gaps[-1]):.0f} frames too {'many' if gaps[-1] > 0 else 'few'}"
            for window in shifted:
                self._doubt(window, f"has {change}, from episode {shifted[0].episode} on")
        elif min(gaps) > -_EDGE_FRAMES and not any(surplus.values()):
            if max(gaps) > _LENGTH_FRAMES:
                self._note(f"has {sum(g for g in gaps if g > 0):.0f} frames that are in no episode")
        elif max(map(abs, gaps)) < _EDGE_FRAMES:
            self._check_tiling(by_time, surplus)
        elif not self._place_by_rows(by_time):
            self._check_each(by_time, surplus)

    def _is_at_another_rate(self, windows: list[Window]) -> bool:
        """Return whether these times were computed from a frame rate that the file lacks."""
        seconds = sum(window.end_s - window.start_s for window in windows if window.rows)
        rows = sum(window.rows or 0 for window in windows)
        stated, actual = (abs(seconds * fps - rows) for fps in (self.stated_fps, self.video.fps))
        return actual > stated + _LENGTH_FRAMES

    def _place_by_rows(self, by_time: list[Window]) -> bool:
        """Put the episodes end to end if their rows fill the file, and return whether they do."""
        laid_out = _laid_out(by_time, {self.path: self.video})
        if not laid_out or by_time != self.windows:
            return False
        for new, old in zip(laid_out, by_time, strict=True):
            if _differs(new, old):
                self.placement.corrected[new.episode] = new
        self._note("does not fit its episodes' times; placing them by their rows, which fit")
        return True

    def _shifted(self, by_time: list[Window], frames: int) -> list[Window]:
        """Return the episodes from the one in which the file gains or loses these frames.

        A recorder starts each episode with a keyframe. If those are where they should be, or if
        they tell nothing, the difference is taken to be at the file's end.
        """
        keyframes = set(self.keyframes(self.path)) if by_time[1:] else set()
        starts = [round(window.start_s * self.video.fps) for window in by_time]
        for index, start in enumerate(starts[1:], start=1):
            if start not in keyframes and start < self.video.frames:
                are_moved = all(
                    each + frames in keyframes for each in starts[index + 1 :] or [start]
                )
                return by_time[index - 1 :] if are_moved else []
        return []

    def _check_tiling(self, by_time: list[Window], surplus: Mapping[int, float]) -> None:
        """The windows cover the file exactly, but some disagree with their rows."""
        misfits = [window for window in by_time if surplus[window.episode]]
        if min(surplus.values()) < 0 < max(surplus.values()):
            for window in by_time[by_time.index(misfits[0]) : by_time.index(misfits[-1]) + 1]:
                self._doubt(window, self._mismatch(window if window in misfits else misfits[0]))
            return
        for window in misfits:
            if surplus[window.episode] > 0:
                self._cut_to_rows(window)
            else:
                self._note(f"{self._mismatch(window)}; using the frames")

    def _check_each(self, by_time: list[Window], surplus: Mapping[int, float]) -> None:
        fitted = [self._to_rows(w) if surplus[w.episode] else w for w in by_time]
        gaps = self._gaps(fitted)
        first_in_doubt = self._first_that_may_be_shifted(fitted, gaps)
        reached_s = 0.0
        for index, (stated, window) in enumerate(zip(by_time, fitted, strict=True)):
            overlaps = (window.start_s - reached_s) * self.video.fps < -_EDGE_FRAMES
            reached_s = max(reached_s, window.end_s)
            if overlaps or (gaps[index + 1] < -_EDGE_FRAMES and window is not fitted[-1]):
                self._doubt(window, f"has episodes whose times overlap, near {window.start_s:g} s")
            elif index >= first_in_doubt:
                last_s, seconds = fitted[-1].end_s, self.video.seconds
                self._doubt(window, f"lasts {seconds:g} s, but its episodes run to {last_s:g} s")
            elif surplus[window.episode] < 0 and gaps[index + 1] > _EDGE_FRAMES:
                self._doubt(window, self._mismatch(stated))
            elif surplus[window.episode]:
                self._cut_to_rows(stated)

    def _first_that_may_be_shifted(self, windows: list[Window], gaps: list[float]) -> int:
        """If the file is too short, return the first window from which on frames may be absent."""
        if (absent := -gaps[-1]) < _LENGTH_FRAMES:
            return len(windows)
        lengths = [(window.end_s - window.start_s) * self.video.fps for window in windows]
        # A gap may be a wrong offset, and a whole episode's worth may be absent from anywhere.
        suspects = [n for n, gap in enumerate(gaps[:-1]) if gap > _EDGE_FRAMES]
        if not any(abs(tail - absent) < _EDGE_FRAMES for tail in accumulate(reversed(lengths))):
            suspects += [n for n, each in enumerate(lengths) if abs(each - absent) < _EDGE_FRAMES]
        limit_s = self.video.seconds + _LENGTH_FRAMES / self.video.fps
        return min(
            suspects + [n for n, window in enumerate(windows) if window.end_s > limit_s],
            default=len(windows),
        )

    def _gaps(self, windows: Sequence[Window]) -> list[float]:
        """Return the frames before each window, and after the last. An overlap is negative."""
        ends = [0.0, *(window.end_s for window in windows)]
        starts = [*(window.start_s for window in windows), self.video.seconds]
        gaps = [(start - end) * self.video.fps for end, start in zip(ends, starts, strict=True)]
        # Headers round a file's length, and some leave out its last frame.
        return [*gaps[:-1], gaps[-1] if abs(gaps[-1]) > _LENGTH_FRAMES else 0]

    def _surplus(self, window: Window) -> float:
        """Return the frames that a window has beyond its rows, or 0 if it agrees at either rate."""
        seconds = window.end_s - window.start_s
        if window.rows is None or abs(seconds * self.stated_fps - window.rows) < _LENGTH_FRAMES:
            return 0
        surplus = seconds * self.video.fps - window.rows
        return surplus if abs(surplus) > _LENGTH_FRAMES else 0

    def _to_rows(self, window: Window) -> Window:
        return replace(window, end_s=window.start_s + (window.rows or 0) / self.video.fps)

    def _cut_to_rows(self, window: Window) -> None:
        self.placement.corrected[window.episode] = self._to_rows(window)
        self._note(f"{self._mismatch(window)}; using as many from its start as it has rows")

    def _mismatch(self, window: Window) -> str:
        frames = (window.end_s - window.start_s) * self.video.fps
        return f"gives episode {window.episode} {frames:.0f} frames for {window.rows} rows"

    def _doubt(self, window: Window, cause: str) -> None:
        self.placement.doubts[window.episode] = f"its frames cannot be told: {self.path} {cause}"

    def _note(self, text: str) -> None:
        self.placement.notes.append(f"{self.path} {text}")


def _exchanged_files(
    by_file: Mapping[str, list[Window]], files: Mapping[str, VideoLength]
) -> dict[int, str]:
    """Find the files that do not fit their one episode, but would fit one that lacks its own."""
    alone = [own[0] for own in by_file.values() if len(own) == 1 and own[0].rows]
    frames = {path: round(video.frames) for path, video in files.items()}
    misfits = [w for w in alone if abs(frames.get(w.path, 0) - (w.rows or 0)) > _LENGTH_FRAMES]
    by_rows = {window.rows: window.episode for window in misfits if window.path in files}
    if len(by_rows) > 1:  # One match with an episode that is not downloaded may be chance.
        by_rows |= {window.rows: window.episode for window in misfits}
    return {
        window.episode: f"its frames cannot be told: {window.path} has {frames[window.path]} "
        f"frames for {window.rows} rows, which would fit episode {by_rows[frames[window.path]]}"
        for window in misfits
        if window.path in files and frames[window.path] in by_rows
    }


def _laid_out(windows: Sequence[Window], files: Mapping[str, VideoLength]) -> list[Window] | None:
    """Put the episodes end to end by their rows. Return None unless that fills each file."""
    if not all(window.rows for window in windows):
        return None
    laid_out, left = list[Window](), list(reversed(windows))
    for path, video in sorted(files.items()):
        own, edges = [], [0]
        while left and edges[-1] < video.frames - _EDGE_FRAMES:
            own.append(left.pop())
            edges.append(edges[-1] + (own[-1].rows or 0))
        if abs(edges[-1] - video.frames) > _EDGE_FRAMES:
            return None
        laid_out += [
            replace(window, path=path, start_s=first / video.fps, end_s=end / video.fps)
            for window, (first, end) in zip(own, pairwise(edges), strict=True)
        ]
    return None if left else laid_out


def _differs(new: Window, old: Window) -> bool:
    shift_s = max(abs(new.start_s - old.start_s), abs(new.end_s - old.end_s))
    return new.path != old.path or shift_s > 1e-3
