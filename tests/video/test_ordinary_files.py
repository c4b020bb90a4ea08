"""Video files as phones, cameras and `ffmpeg` leave them."""

from pathlib import Path

import av
import numpy as np
import pytest

from flora_assets.errors import EpisodeError
from tests.support.builders import color_at, discover, marks_at, probed
from tests.support.painted import Mark, paint, write_episode, write_video

X265 = "log-level=none:pools=none:keyint=13:min-keyint=13:scenecut=0:bframes=4:b-adapt=0"


def opened(path):
    (episode,) = discover(path)[0].values()
    return probed(episode)


def copy_from(source, target, first_packet):
    """What `ffmpeg -ss T -i source -c copy target` does."""
    with av.open(source) as old, av.open(target, "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in [packet for packet in old.demux() if packet.size][first_packet:]:
            packet.stream = stream
            new.mux(packet)


def add_frames(file, stream, pictures):
    for number, picture in enumerate(pictures):
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
        frame.pts = number
        file.mux(stream.encode(frame))
    file.mux(stream.encode(None))


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_an_avi_with_b_frames(codec):
    write_video("a.avi", 1, 40, codec=codec, options={"bf": "2", "g": "12", "b": "2M"})
    marks = marks_at(opened("a.avi"), [n / 10 for n in range(40)])
    assert marks == [Mark(1, n) for n in range(40)]


@pytest.mark.parametrize(
    ("name", "codec", "options", "first_packet", "first_frame"),
    [
        ("cut.mts", "libx264", {"g": "13", "sc_threshold": "0"}, 5, 13),
        ("cut.mp4", "libx265", {"x265-params": f"{X265}:open-gop=1"}, 11, 13),
    ],
)
def test_a_cut_video_starts_at_its_first_frame_that_can_be_decoded(
    name, codec, options, first_packet, first_frame
):
    whole = write_video(f"whole{Path(name).suffix}", 1, 40, codec=codec, options=options)
    copy_from(str(whole), name, first_packet)
    assert marks_at(opened(name), [0, 99]) == [Mark(1, first_frame), Mark(1, 39)]


def _pq(light):
    power = (light * 203 / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def _hlg(light):
    display = light * 203 / 1000
    scene = display / (display @ [0.2627, 0.678, 0.0593]) ** (0.2 / 1.2)
    upper = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


@pytest.mark.parametrize(("curve", "to_code"), [(16, _pq), (18, _hlg)], ids=["PQ", "HLG"])
def test_hdr_is_tone_mapped(curve, to_code):
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
    red, green, blue = to_code(to_bt2020 @ (np.array([200, 30, 30]) / 255) ** 2.4)
    luma = 0.2627 * red + 0.678 * green + 0.0593 * blue
    codes = 64 + 876 * luma, 512 + 896 * (blue - luma) / 1.8814, 512 + 896 * (red - luma) / 1.4746
    with av.open("phone.mp4", "w") as file:
        stream = file.add_stream("libx265", 10, {"x265-params": X265})
        stream.width, stream.height, stream.pix_fmt = 128, 96, "yuv420p10le"
        context = stream.codec_context
        context.color_trc, context.color_primaries, context.colorspace = curve, 9, 9
        frame = av.VideoFrame(128, 96, "yuv420p10le")
        for plane, code in zip(frame.planes, codes, strict=True):
            plane.update(np.full(plane.buffer_size // 2, round(code), "<u2").tobytes())
        file.mux(stream.encode(frame) + stream.encode(None))
    assert color_at(opened("phone.mp4")) == pytest.approx((200, 30, 30), abs=10)


@pytest.mark.parametrize("sound_s", [6, 9])
def test_an_mkv_with_sound_is_refused_only_if_it_is_cut_off(sound_s):
    with av.open("a.mkv", "w") as file:
        video, sound = file.add_stream("libx264", 10), file.add_stream("pcm_s16le", 8000)
        video.width, video.height = 128, 96
        for tenth in range(sound_s * 10):
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 1600), np.int16))
            samples.sample_rate, samples.pts = 8000, 800 * tenth
            file.mux(sound.encode(samples))
        add_frames(file, video, [paint(Mark(1, n)) for n in range(60)])
    assert marks_at(opened("a.mkv"), [99]) == [Mark(1, 59)]
    whole = Path("a.mkv").read_bytes()
    Path("a.mkv").write_bytes(whole[: len(whole) // 3])
    with pytest.raises(EpisodeError, match="cut off"):
        opened("a.mkv")


def test_a_still_before_the_video_is_passed_over():
    with av.open("a.mkv", "w") as file:
        streams = [file.add_stream("libx264", 10, width=128, height=96) for _ in range(2)]
        add_frames(file, streams[0], [paint(Mark(9, 0))])
        add_frames(file, streams[1], [paint(Mark(1, n)) for n in range(20)])
    assert marks_at(opened("a.mkv"), [0, 99]) == [Mark(1, 0), Mark(1, 19)]


@pytest.mark.parametrize("kept", [None, 0.5], ids=["away", "half copied"])
def test_a_video_that_comes_back_is_labeled_by_the_next_run(label, query, monkeypatch, kept):
    from flora_assets.catalog import episodes

    path = write_episode("data", 0, 1) / "ep0.mp4"
    whole, read_recording = path.read_bytes(), episodes.read_recording

    def read_while_away(*arguments):
        path.rename("kept")
        if kept:
            path.write_bytes(whole[: int(kept * len(whole))])
        return read_recording(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(episodes, "read_recording", read_while_away)
        assert label("data", "--only", "outcome", status=3) == {}
    Path("kept").replace(path)
    assert label("data", "--only", "outcome") == {"outcome": 1}
    assert query("SELECT count(*) FROM failures") == [(0,)]
