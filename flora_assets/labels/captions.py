"""Captions: one instruction an action, written with its neighbours in view."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter

from flora_assets.config.options import CaptionOptions
from flora_assets.identity import digest
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.request import Answer, BadAnswerError, Request
from flora_assets.labels.base import ModelLabel, even, failed, final_text, spread
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.table import Row
from flora_assets.video.clock import SECOND, micros
from flora_assets.video.recording import Recording

MAX_CHARACTERS = 1000


@dataclass(frozen=True)
class Segment:
    segment_id: str
    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start


def segments_by_episode(rows: Iterable[Row]) -> dict[str, list[Segment]]:
    segments = defaultdict(list)
    for row in sorted(rows, key=itemgetter("start_s", "end_s", "segment_id")):
        segment = Segment(row["segment_id"], micros(row["start_s"]), micros(row["end_s"]))
        segments[row["episode_id"]].append(segment)
    return segments


def neighbours(
    target: Segment, segments: Sequence[Segment]
) -> tuple[Segment | None, Segment | None]:
    earlier = (segment for segment in segments if segment.end <= target.start)
    later = (segment for segment in segments if segment.start >= target.end)
    return (
        min(earlier, key=lambda segment: (-segment.end, segment.length), default=None),
        min(later, key=lambda segment: (segment.start, segment.length), default=None),
    )


class Captions(ModelLabel[CaptionOptions, str]):
    options_type = CaptionOptions

    def __init__(
        self,
        spec: LabelSpec,
        segments: Mapping[str, Sequence[Segment]] | None = None,
        segments_version: str = "",
    ) -> None:
        """`segments` are by episode."""
        super().__init__(spec)
        self._segments, self._segments_version = segments or {}, segments_version

    @property
    def version(self) -> str:
        """Captions of other segments are another version, so that neither erases the other."""
        return digest(super().version, self._segments_version, length=16)

    def plan(self, recording: Recording) -> list[Question[str]]:
        segments = self._segments.get(recording.episode_id, ())
        return [self._question(recording, target, segments) for target in segments]

    def assemble(self, recording: Recording, results: Sequence[str | Failure]) -> list[Row]:
        segments = self._segments.get(recording.episode_id, ())
        return [
            {"segment_id": segment.segment_id}
            | (failed(result) if isinstance(result, Failure) else {"caption": result})
            for segment, result in zip(segments, results, strict=True)
        ]

    def _question(
        self, recording: Recording, target: Segment, segments: Sequence[Segment]
    ) -> Question[str]:
        options = self.options
        canvas = self.mosaic(recording, options.pixels, options.mosaic_pixels)
        before, after = neighbours(target, segments)
        blocks: dict[str, object] = {}
        for name, segment in (("before", before), ("target", target), ("after", after)):
            if segment is None:
                blocks[name] = None
                continue
            start, end, times = self._frames(name, segment)
            shown = [time - start for time in times]
            video = self.frame_plan(canvas, times, shown, of=2 if name == "target" else 4)
            blocks[name] = {"video": video, "start_s": _seconds(start), "end_s": _seconds(end)}
        parts = self.prompt(recording, panels=canvas.legend, **blocks)
        # One sentence, short enough to end within the token limit.
        regex = rf"[^\s.]([^\n.]|\.[0-9]){{2,{min(300, 2 * options.max_tokens)}}}\."
        request = Request(parts, options.hz, options.max_tokens, regex)
        return Question("captions", target.start, target.end, request, parse)

    def _frames(self, block: str, segment: Segment) -> tuple[int, int, Sequence[int]]:
        options, start, end = self.options, segment.start, segment.end
        times = self._sample(start, end, options.target_frames)
        if block == "target":
            return start, end, times
        if options.context_s and (limit := micros(options.context_s)) < segment.length:
            start, end = (end - limit, end) if block == "before" else (start, start + limit)
            return start, end, self._sample(start, end, options.context_frames)
        # The neighbour's own target frames are decoded anyway.
        return start, end, spread(times, len(self._sample(start, end, options.context_frames)))

    def _sample(self, start: int, end: int, counts: tuple[int, int]) -> list[int]:
        """The middles of equal parts, so that no frame falls outside the interval."""
        count = even((end - start) / SECOND * self.options.hz, *counts)
        return [start + (2 * index + 1) * (end - start) // (2 * count) for index in range(count)]


def _seconds(time: int) -> float:
    return round(time / SECOND, 2)


def parse(answer: Answer) -> str:
    text = final_text(answer.samples[0])
    if text[:1] == text[-1:] == '"':
        text = text[1:-1].strip()
    if len(text.splitlines()) != 1 or not any(character.isalpha() for character in text):
        raise BadAnswerError("expected one line of text")
    if len(text) > MAX_CHARACTERS:
        raise BadAnswerError(f"the caption is over the limit of {MAX_CHARACTERS} characters")
    return text
