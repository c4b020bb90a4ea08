import shutil
from collections import Counter
from functools import partial

import pytest

from flora_assets.api import label as workflow
from flora_assets.errors import EpisodeError
from flora_assets.labels import motion_cameras
from flora_assets.video import frame_cache
from flora_assets.video.videofile import VideoFile
from tests.support.painted import write_episode

pytestmark = pytest.mark.whole_run

MOTION = "SELECT * EXCLUDE (episode_id, batch_id) FROM motion"


@pytest.fixture
def passes(monkeypatch):
    """The frames of each step's pass over a video. Previews take three frames at most."""
    found, frames, run_plans = [], VideoFile.frames, workflow.run_plans

    def counted(self, indices):
        if len(indices) > 3:
            found.append(list(indices))
        return frames(self, indices)

    def after_the_estimate(*arguments):
        found.clear()
        run_plans(*arguments)

    # The search for torn frames is apart, and would read a video as small as these whole.
    monkeypatch.setattr(motion_cameras, "_frames_to_check", lambda reader, camera: [0])
    monkeypatch.setattr(VideoFile, "frames", counted)
    monkeypatch.setattr(workflow, "run_plans", after_the_estimate)
    return found


def sent(server):
    return Counter(repr(call.body["messages"]) for call in server.take_calls())


@pytest.mark.parametrize("room", [2**32, 20_000], ids=["with room", "full early"])
def test_the_model_gets_the_same_frames_from_one_decode_as_from_three(
    flora, server, query, passes, monkeypatch, room
):
    monkeypatch.setattr(frame_cache, "_MAX_BYTES", room)
    write_episode("data", 0, 5, cameras=3)
    command = "label", "data", "--server", server.url, "--only", "segments,outcome,dense"
    flora(*command, "--no-postprocess")
    together, motion = sent(server), query(MOTION)
    assert (len(passes) == 3) == (room == 2**32)

    shutil.rmtree("flora-lake")
    flora("scan", "data")
    flora(*command, "--no-postprocess")
    assert sent(server) == together
    assert query(MOTION) == motion


def test_frames_are_not_decoded_for_requests_that_have_an_answer(label, passes):
    write_episode("data", 0, 5)
    label("data", "--only", "outcome")
    with_outcome = passes.pop()
    shutil.copytree("data", "copy")
    assert label("copy", "--only", "outcome") == {}
    (scan_alone,) = passes
    assert set(scan_alone) < set(with_outcome)


def test_a_bad_frame_that_only_a_model_needs_does_not_fail_the_scan(
    flora, server, query, passes, monkeypatch
):
    write_episode("data", 0, 5)
    flora("scan", "data", "--lake", "scanned")
    scanned, frames = set(passes.pop()), VideoFile.frames

    def damaged(self, indices):
        for index, frame in zip(indices, frames(self, indices), strict=True):
            if index not in scanned:
                raise EpisodeError("unreadable", "damaged")
            yield frame

    monkeypatch.setattr(VideoFile, "frames", damaged)
    flora("label", "data", "--server", server.url, "--only", "segments", status=3)
    assert query("SELECT status FROM motion") == [("ok",)]
    assert query("SELECT step, status FROM failures") == [("segments", "unreadable")]


def test_a_full_disk_only_fills_the_cache(monkeypatch):
    monkeypatch.setattr(frame_cache.tempfile, "TemporaryFile", partial(open, "/dev/full", "wb"))
    cache = frame_cache.FrameCache()
    cache.add("moment", b"picture")
    cache.close()
    assert cache.is_full
    assert "moment" not in cache
