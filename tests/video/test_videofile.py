from fractions import Fraction
from functools import cache
from itertools import accumulate, pairwise
from unittest.mock import patch

import av
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flora_assets.errors import EpisodeError
from flora_assets.sources.frames import DECODERS, decoder_threads, read_recording
from flora_assets.video import videofile
from flora_assets.video.clock import Clock
from flora_assets.video.packets import copyable_run
from flora_assets.video.recording import Track
from flora_assets.video.videofile import open_video
from tests.support.builders import marks_at
from tests.support.painted import Mark, paint, write_frames, write_video

FRAMES = 70
X264 = "keyint=16:min-keyint=16:scenecut=0:bframes=3:b-adapt=0:b-pyramid=normal:ref=3"
X265 = "log-level=none:pools=none:keyint=16:min-keyint=16:scenecut=0:bframes=4:b-adapt=0"
ENCODINGS = {
    "h264.mp4": ("libx264", {"x264-params": X264}),
    "h264-open-gop.mp4": ("libx264", {"x264-params": f"{X264}:open-gop=1:keyint=15:min-keyint=15"}),
    "h264-open-gop.mkv": ("libx264", {"x264-params": f"{X264}:open-gop=1:keyint=15:min-keyint=15"}),
    "h264.mts": ("libx264", {"x264-params": X264}),
    "hevc-open-gop.mp4": ("libx265", {"x265-params": f"{X265}:open-gop=1:keyint=13:min-keyint=13"}),
    "av1.mp4": ("libsvtav1", {"preset": "12", "g": "2"}),
    "av1-long-gop.mp4": ("libsvtav1", {"preset": "10", "g": "32"}),
    "vp9.webm": ("libvpx-vp9", {"g": "16", "cpu-used": "5"}),
    "mpeg4.avi": ("mpeg4", {"g": "12"}),
}


def track(path, **part):
    return Track("camera", str(path), "", **part)


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    """A moving texture, so that a frame decoded from a wrong reference shows it."""
    folder = tmp_path_factory.mktemp("encoded")
    texture = np.random.default_rng(0).integers(0, 255, (24, 80, 3), np.uint8)
    texture = texture.repeat(4, 0).repeat(4, 1)

    @cache
    def encode(name):
        codec, options = ENCODINGS[name]
        pictures = [texture[:, 2 * i : 2 * i + 128] for i in range(FRAMES)]
        path = write_frames(folder / name, pictures, 30, codec, options)
        with av.open(str(path)) as video:
            return path, [frame.to_ndarray() for frame in video.decode(video=0)]

    return encode


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize("kept", [0, 2**30], ids=["read twice", "kept in memory"])
@settings(max_examples=40)
@given(wanted=st.sets(st.integers(0, FRAMES - 1), min_size=1, max_size=12))
def test_sparse_decoding_gives_the_pixels_of_a_full_decode(encoded, name, kept, wanted):
    path, full = encoded(name)
    with patch.object(videofile, "_MAX_CACHED_BYTES", kept), open_video(track(path)) as video:
        assert len(video.clock.times) == len(full) == FRAMES
        for index, frame in zip(sorted(wanted), video.frames(sorted(wanted)), strict=True):
            assert np.array_equal(frame.to_ndarray(), full[index])


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize("kept", [0, 2**30], ids=["read twice", "kept in memory"])
def test_a_part_of_a_file_may_start_at_any_frame(encoded, name, kept, monkeypatch):
    monkeypatch.setattr(videofile, "_MAX_CACHED_BYTES", kept)
    path, full = encoded(name)
    for first in range(FRAMES - 5):
        with open_video(track(path, start_s=first / 30, end_s=(first + 5) / 30)) as video:
            assert len(video.clock.times) == 5
            start, end = video.frames([0, 4])
            assert np.array_equal(start.to_ndarray(), full[first])
            assert np.array_equal(end.to_ndarray(), full[first + 4])


@pytest.mark.parametrize("name", ["av1.mp4", "av1-long-gop.mp4", "h264-open-gop.mp4"])
def test_a_file_that_stays_open_gives_the_same_frames_in_any_order(encoded, name):
    path, full = encoded(name)
    firsts = np.random.default_rng(0).permutation(FRAMES - 5).tolist()

    def read(first):
        with open_video(track(path, start_s=first / 30, end_s=(first + 5) / 30)) as video:
            frame = next(video.frames([1, 4]))  # The decoder is left in the middle of its work.
            return video.content, frame.to_ndarray().tobytes(), video.stream

    with decoder_threads() as threads:
        hashes, pixels, streams = zip(*threads.map(read, firsts), strict=True)
    assert list(pixels) == [full[first + 1].tobytes() for first in firsts]
    assert list(hashes) == [read(first)[0] for first in firsts]
    assert (len(set(map(id, streams))) <= DECODERS) == name.startswith("av1")
    assert str(path) not in [file.path for file in psutil.Process().open_files()]


@pytest.mark.parametrize("name", ["h264-open-gop.mp4", "hevc-open-gop.mp4"])
def test_the_open_gop_samples_have_frames_shown_before_their_keyframe(encoded, name):
    with av.open(str(encoded(name)[0])) as video:
        packets = [packet for packet in video.demux(video=0) if packet.size]
    assert any(a.is_keyframe and b.pts < a.pts for a, b in pairwise(packets))


@pytest.mark.parametrize(
    "path",
    [
        "dopamine-subtasks/episode_001/cam_high.mp4",
        "v30-robomind-ur/videos/observation.images.camera_top/chunk-000/file-000.mp4",
    ],
)
def test_sparse_decoding_of_real_footage_is_exact(footage, path):
    with av.open(str(footage / path)) as whole, open_video(track(footage / path)) as video:
        wanted = video.clock.nearest(range(0, video.clock.duration, 250_000))
        full = (frame for index, frame in enumerate(whole.decode(video=0)) if index in wanted)
        for sparse, frame in zip(video.frames(wanted), full, strict=True):
            assert np.array_equal(sparse.to_ndarray(), frame.to_ndarray())


@pytest.mark.parametrize("codec", ["libx264", "libx265", "libsvtav1", "libvpx-vp9"])
def test_every_codec_gives_the_same_frames(codec):
    recording = read_recording(
        "e", None, [track(write_video("v.mp4", 7, 60, 30, codec=codec).absolute())]
    )
    assert recording.clock.duration == 2_000_000
    marks = marks_at(recording, [-1, 0, 0.26, 1, 1.01, 1.96, 9])
    assert marks == [Mark(7, frame) for frame in (0, 0, 8, 30, 30, 59, 59)]


def test_a_variable_frame_rate_follows_the_timestamps():
    times = list(accumulate([20] * 20 + [200] * 9, initial=0))
    recording = read_recording(
        "e", None, [track(write_video("v.mp4", 1, 30, times=times).absolute())]
    )
    assert recording.clock.times.tolist() == [time * 1000 for time in times]
    assert [mark.frame for mark in marks_at(recording, [0.2, 0.4, 1, 2.2])] == [10, 20, 23, 29]


@given(
    frames=st.integers(1, 5000),
    fps=st.sampled_from([5, 24, 30, Fraction(30000, 1001), 120]),
    origin=st.integers(0, 10**9),
)
def test_the_clock_ends_a_period_after_the_last_frame_and_survives_storage(frames, fps, origin):
    clock = Clock.from_ticks(range(origin, origin + frames), 1 / Fraction(fps), 1)
    assert clock.times[0] == 0
    assert abs(clock.duration - frames * 1e6 / fps) <= 0.5
    stored = Clock.unpack(clock.pack())
    assert (stored.times.tolist(), stored.duration) == (clock.times.tolist(), clock.duration)


@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_a_phone_video_is_turned_upright(rotation):
    stored = np.rot90(paint(Mark(3, 9), (96, 160)), -rotation // 90)
    path = write_frames("v.mp4", [stored] * 4, rotation=rotation)
    recording = read_recording("e", None, [track(path.absolute())])
    assert (recording.cameras[0].width, recording.cameras[0].height) == (96, 160)
    assert marks_at(recording, [0]) == [Mark(3, 9)]


@pytest.mark.parametrize("pix_fmt", ["yuv444p", "yuv444p10le", "gray"])
def test_odd_sizes_and_other_pixel_formats(pix_fmt):
    path = write_video("v.mp4", 2, 5, size=(131, 97), pix_fmt=pix_fmt)
    assert marks_at(read_recording("e", None, [track(path.absolute())]), [0.3]) == [Mark(2, 3)]


@pytest.mark.parametrize(
    ("name", "container"), [("v.mp4", {}), ("v.mp4", {"movflags": "faststart"}), ("v.mkv", {})]
)
@pytest.mark.parametrize("kept", [0, 0.7])
def test_an_empty_or_cut_off_file_fails_by_name(name, container, kept):
    path = write_video(name, 0, 200, container=container).absolute()
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(EpisodeError, match=name) as raised:
        read_recording("e", None, [track(path)])
    assert raised.value.status == "unreadable"


def test_a_playlist_named_as_a_video_opens_no_other_file(tmp_path):
    write_video("real.mp4", 0, 5)
    (tmp_path / "v.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    with pytest.raises(EpisodeError):
        read_recording("e", None, [track(tmp_path / "v.mp4")])


@pytest.mark.parametrize("name", ENCODINGS)
def test_packets_are_copied_only_if_every_keyframe_starts_afresh(encoded, name):
    with open_video(track(encoded(name)[0])) as video:
        is_closed = name in ("h264.mp4", "av1.mp4", "av1-long-gop.mp4", "vp9.webm")
        assert bool(copyable_run(video, 0, FRAMES)) == is_closed
        assert copyable_run(video, 1, FRAMES - 1) is None
