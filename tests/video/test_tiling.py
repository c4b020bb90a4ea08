import io
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from flora_assets.sources.frames import decode
from flora_assets.video.canvas import mosaic, row, single
from flora_assets.video.frame_plan import FramePlan
from flora_assets.video.recording import Camera
from flora_assets.video.roles import assign_roles
from tests.support.builders import discover, jpegs_at, probed
from tests.support.painted import write_frames, write_video

SIZES = st.sampled_from([(640, 480), (1280, 720), (256, 256), (720, 1280), (1920, 1080), (84, 84)])
ROLES = ("main", "left_wrist", "right_wrist", "side")


def cameras(*sizes):
    return [Camera(role, role, role, *size) for role, size in zip(ROLES, sizes, strict=False)]


@pytest.mark.parametrize(
    ("names", "roles"),
    [
        (
            ["cam_right_wrist", "cam_low", "cam_high", "cam_left_wrist", "cam_high_depth"],
            [
                "cam_high main",
                "cam_left_wrist left_wrist",
                "cam_right_wrist right_wrist",
                "cam_low side",
            ],
        ),
        (
            ["camera_right", "camera_top", "camera_left"],
            ["camera_top main", "camera_left side", "camera_right side"],
        ),
        (["robot0_eye_in_hand", "agentview"], ["agentview main", "robot0_eye_in_hand wrist"]),
        (["leftWrist"], ["leftWrist left_wrist"]),
    ],
)
def test_roles_are_inferred_from_names(names, roles):
    assert [" ".join(pair) for pair in assign_roles(names, {}).items()] == roles


def test_configured_roles_win():
    roles = assign_roles(["o.top", "o.a", "o.b"], {"A": "main", "b": "ignore"})
    assert roles == {"o.a": "main", "o.top": "side"}


@given(
    st.sampled_from([mosaic, row]),
    st.lists(SIZES, min_size=1, max_size=4),
    st.sampled_from([40_000, 160_000, 524_288]),
)
def test_tiles_fit_the_budget_undistorted_and_apart(tile, sizes, pixels):
    canvas = tile(cameras(*sizes), pixels)
    assert canvas.width % 32 == canvas.height % 32 == 0
    assert canvas.width * canvas.height <= pixels
    painted = np.zeros((canvas.height, canvas.width), int)
    for p in canvas.panels:
        assert 0.92 < p.width * p.camera.height / (p.height * p.camera.width) < 1.08
        painted[p.y : p.y + p.height, p.x : p.x + p.width] += 1
    assert painted.max() == 1
    assert painted.sum() == sum(p.width * p.height for p in canvas.panels)


def test_layouts_and_their_legends():
    four = cameras(*[(640, 480)] * 4)
    assert mosaic(four, 160_000).legend == (
        "the main camera at the top, the left wrist camera at the bottom left, "
        "the right wrist camera at the bottom right"
    )
    assert [p.camera.role for p in row(four[:3], 300_000).panels] == [
        "left_wrist",
        "main",
        "right_wrist",
    ]
    assert [p.camera.role for p in row([four[0], four[2]], 200_000).panels] == [
        "main",
        "right_wrist",
    ]
    grid = [(p.x > 0, p.y > 0) for p in row(four, 400_000).panels]
    assert grid == [(False, False), (True, False), (False, True), (True, True)]


def test_a_small_camera_is_scaled_up_only_to_a_stated_minimum():
    (small,) = cameras((64, 64))
    assert (single(small, 131_072).width, single(small, 131_072, 65_536).width) == (64, 256)


@pytest.mark.parametrize("colour", [(200, 40, 30), (0, 0, 0), (255, 255, 255), (20, 180, 90)])
def test_colours_reach_the_jpeg(colour, tmp_path):
    write_frames("data/v.mp4", [np.full((96, 128, 3), colour, np.uint8)] * 3)
    (jpeg,) = jpegs_at(probed(discover(tmp_path / "data")[0]["v"]), [0])
    assert Image.open(io.BytesIO(jpeg)).getpixel((60, 40)) == pytest.approx(colour, abs=4)


def test_a_repeated_frame_is_painted_as_it_would_be_alone(tmp_path):
    """The wrist camera moves on while the main one repeats a frame, and then both repeat."""
    write_video("data/e/cam_high.mp4", 1, 4, 2)
    write_video("data/e/cam_left_wrist.mp4", 2, 10, 5)
    recording = probed(discover(tmp_path / "data")[0]["e"])
    canvas, times = mosaic(recording.cameras, 40_000), tuple(range(0, 2_000_000, 70_000))

    def painted(*times):
        ((_, (jpegs,)),) = decode(recording, [[FramePlan(canvas, times, times)]])
        return jpegs

    together = painted(*times)
    assert together == [jpeg for time in times for jpeg in painted(time)]
    assert 10 <= len(set(together)) < len(times)


def test_frames_are_dropped_as_their_requests_leave(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (96, 128, 3), np.uint8)
    write_frames(tmp_path / "data" / "ep0.mp4", [noise] * 960, fps=4)
    recording = probed(discover(tmp_path / "data")[0]["ep0"])
    canvas = single(recording.cameras[0], 40_000)
    windows = [
        tuple(range(start, start + 16_000_000, 250_000))
        for start in range(0, 240_000_000, 12_000_000)
    ]
    tracemalloc.start()
    held, total = [], 0
    for _, (jpegs,) in decode(recording, [[FramePlan(canvas, times, times)] for times in windows]):
        total += sum(map(len, jpegs))
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(held) - held[0] < total / 10
