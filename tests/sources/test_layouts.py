"""Other makers' layouts, and cameras that are flipped, turned or have their colors swapped."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from tfrecord import TFRecordWriter

from flora_assets.errors import UsageError
from flora_assets.video.roles import assign_roles
from tests.sources.test_containers import FORMATS, encode, frames
from tests.support.builders import color_at, discover, marks_at, probed
from tests.support.painted import Mark, write_episode, write_frames, write_video

RED = np.full((96, 128, 3), (200, 30, 30), np.uint8)


def write_hdf5(path, arrays, **attributes):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as root:
        root.require_group("data").attrs.update(attributes)
        for name, array in arrays.items():
            if isinstance(array, list):
                stored = root.create_dataset(name, (len(array),), h5py.vlen_dtype(np.uint8))
                for index, jpeg in enumerate(array):
                    stored[index] = np.frombuffer(jpeg, np.uint8)
            else:
                root[name] = array


def write_shard(name, features):
    Path("data").mkdir(exist_ok=True)
    writer = TFRecordWriter(f"data/{name}-train.tfrecord-00000-of-00001")
    writer.write(features)
    writer.close()


def only_episode(path="data", **settings):
    (episode,) = discover(path, **settings)[0].values()
    return episode


def test_libero_is_turned_upright():
    arrays = {"data/demo_0/obs/agentview_rgb": frames(1, 3)[:, ::-1]}
    write_hdf5("data/a.hdf5", arrays, macros_image_convention="opengl")
    assert marks_at(probed(only_episode()), [0]) == [Mark(1, 0)]


def test_robomind_has_encoded_images_and_its_instruction():
    jpegs = [encode(picture) for picture in frames(1, 3)]
    task = np.array([b"Open the drawer"])
    write_hdf5("data/a.hdf5", {"observations/rgb_images/camera_top": jpegs, "language_raw": task})
    episode = only_episode()
    assert (episode.task, marks_at(probed(episode), [9])) == ("Open the drawer", [Mark(1, 2)])


def test_robotwin_has_a_group_for_each_camera_and_its_instructions_beside():
    jpegs = np.array([encode(RED[..., ::-1])] * 2)
    cameras = {f"observation/{name}_camera/rgb": jpegs for name in ("head", "left", "right")}
    write_hdf5("data/data/episode0.hdf5", cameras)
    Path("data/instructions").mkdir()
    Path("data/instructions/episode0.json").write_text(json.dumps({"seen": ["Lift the pot"]}))
    episode = only_episode()
    assert (episode.task, episode.tracks[0].camera) == ("Lift the pot", "head_camera")
    assert color_at(probed(episode)) == pytest.approx(RED[0, 0], abs=6)


def test_any_other_layout_is_named_by_a_setting():
    write_hdf5("data/a.h5", {f"runs/r{n}/cams/top": frames(n, 3) for n in (0, 1)})
    assert "images under [[sources]]. It has runs/r0/cams/top" in only_episode().error
    episodes, _ = discover("data", images=["runs/{episode}/cams/*"])
    assert [marks_at(probed(each), [0]) for each in episodes.values()] == [
        [Mark(0, 0)],
        [Mark(1, 0)],
    ]


@pytest.mark.parametrize(
    ("stored", "settings"),
    [
        (lambda p: p[::-1], {"flip": "vertical"}),
        (lambda p: p[:, ::-1], {"flip": {"video": "Horizontal"}}),
        (np.rot90, {"rotate": 90}),
        (lambda p: np.rot90(p, 2), {"rotate": {"video": 180}}),
    ],
)
def test_a_setting_turns_a_camera_upright(stored, settings):
    write_frames("data/a.mp4", [stored(picture) for picture in frames(1, 3)])
    recording = probed(only_episode(**settings))
    assert (recording.cameras[0].width, marks_at(recording, [9])) == (128, [Mark(1, 2)])


@pytest.mark.parametrize(("key", "write"), FORMATS.items(), ids=list(FORMATS))
def test_each_setting_changes_the_revision_in_every_format(key, write):
    write()
    settings = [{}, {"bgr": True}, {"flip": "vertical"}, {"rotate": 180}]
    assert len({probed(discover("data", **each)[0][key]).revision for each in settings}) == 4


def test_a_setting_for_a_camera_that_is_not_there_is_refused():
    write_video("data/a.mp4", 0, 2)
    with pytest.raises(UsageError, match=r"sources\.flip\.top: data has no such camera"):
        discover("data", flip={"top": "vertical"})


def test_a_changed_setting_labels_the_episode_again(label):
    write_episode("data", 0, 1)
    label("data", "--only", "outcome")
    Path("flora.toml").write_text('[[sources]]\npath = "data"\nbgr = true\n')
    assert label("--only", "outcome") == {"outcome": 1}
    assert label("--only", "outcome") == {}


@pytest.mark.parametrize(
    ("name", "settings", "swapped"),
    [
        ("bridge", {}, []),
        ("bridge", {"bgr": True}, ["hand_image", "image"]),
        ("stanford_hydra_dataset_converted_externally_to_rlds", {}, ["hand_image", "image"]),
        ("berkeley_autolab_ur5", {}, ["hand_image"]),
        ("utaustin_mutex", {"bgr": False}, []),
    ],
)
def test_open_x_embodiment_sets_are_swapped_where_they_need_it(name, settings, swapped):
    images = ([encode(RED)] * 2, "byte")
    write_shard(name, {f"steps/observation/{camera}": images for camera in ("image", "hand_image")})
    recording = probed(only_episode(**settings))
    cameras = enumerate(recording.cameras)
    blue = (Path(c.name).name for n, c in cameras if color_at(recording, n)[2] > 100)
    assert sorted(blue) == swapped


def test_language_table_has_its_task():
    codes = list(b"push the red star".ljust(512, b"\0")) * 2
    features = {"steps/observation/rgb": ([encode(RED)] * 2, "byte")}
    write_shard("language_table", features | {"steps/observation/instruction": (codes, "int")})
    assert only_episode().task == "push the red star"


def test_droids_one_wrist_camera_is_no_left_hand():
    cameras = ["exterior_image_1_left", "exterior_image_2_left", "wrist_image_left"]
    assert assign_roles(cameras, {})["wrist_image_left"] == "wrist"


def test_agibots_folder_is_one_episode_seen_from_the_head():
    fisheyes = ["back_left", "back_right", "head_center", "head_left", "head_right"]
    for name in ["head", "hand_left", "hand_right", *(f"{each}_fisheye" for each in fisheyes)]:
        write_video(f"data/648649/videos/{name}_color.mp4", 0, 2)
    assert {track.camera: track.role for track in only_episode().tracks} == {
        "head_color": "main",
        "hand_left_color": "left_wrist",
        "hand_right_color": "right_wrist",
    }


@pytest.mark.parametrize(("lengths", "episodes"), [((4, 9), 2), ((4, 4), 6)])
def test_numbered_videos_are_cameras_if_their_lengths_show_it(lengths, episodes):
    for folder, length in enumerate(lengths):
        for camera in range(3):
            write_video(f"data/take{folder}/{camera}.mp4", folder, 3 * length)
    found, notes = discover("data")
    assert (len(found), "episode_is" in " ".join(notes)) == (episodes, episodes == 6)


def test_the_scan_draws_a_datasets_cameras_as_the_model_gets_them(flora):
    write_frames("data/a.mp4", [RED[..., ::-1]] * 5)
    Path("flora.toml").write_text('[[sources]]\npath = "data"\nbgr = true\ntask = "Wave."\n')
    assert "data.png" in flora("scan", "--pictures", "seen").out
    colors = Image.open("seen/data.png").convert("RGB").getcolors(2**20)
    assert any(count > 5000 and color[0] > 190 > 40 > color[2] for count, color in colors)


def test_an_episodes_own_task_comes_before_the_files_and_other_arrays_are_no_cameras():
    arrays = {"rgb": frames(1, 3), "top": np.ones((3, 8, 8, 3)), "said": np.array([b"hello"] * 3)}
    arrays = {f"data/demo_0/obs/{name}": array for name, array in arrays.items()}
    write_hdf5("data/a.h5", arrays | {"data/demo_0/lang": np.array([b"Wave."])}, task="suite")
    episode, notes = only_episode(), discover("data")[1]
    assert (episode.task, [track.camera for track in episode.tracks]) == ("Wave.", ["rgb"])
    assert "not using camera top" in " ".join(notes)
