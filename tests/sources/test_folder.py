from pathlib import Path

import pytest

from tests.support.builders import discover
from tests.support.painted import write_episode, write_lerobot_v2, write_video


def cameras(episodes):
    return {key: [(t.camera, t.role) for t in episode.tracks] for key, episode in episodes.items()}


def test_accents_read_the_same_however_they_are_composed():
    write_video("data/take.mp4", 0, 5)
    Path("data/take.txt").write_text("Pour the cafe\u0301.", "utf-8")
    assert discover("data")[0]["take"].task == "Pour the caf\u00e9."


def test_each_video_is_an_episode_with_the_task_beside_it():
    write_video("data/day 1/Take.2.MP4", 0, 5, container={}, codec="libx264")
    Path("data/day 1/take.2.TXT").write_bytes("\ufeffFold the\r\ntowel.\r\n\r\n".encode())
    Path("data/day 1/._Take.2.MP4").write_bytes(b"left by macOS")
    episodes, notes = discover("data")
    assert {key: e.task for key, e in episodes.items()} == {"day 1/Take.2": "Fold the towel."}
    assert notes == ["read each video as one episode"]


def test_a_folder_of_cameras_is_one_episode():
    episodes, notes = discover(write_episode("data", 0, 1, cameras=3))
    assert cameras(episodes) == {
        "ep0": [
            ("cam_high", "main"),
            ("cam_left_wrist", "left_wrist"),
            ("cam_right_wrist", "right_wrist"),
        ]
    }
    assert notes == ["read each folder of cameras as one episode"]


def test_a_setting_decides_where_cameras_differ_in_length():
    write_video("data/a/front.mp4", 0, 10)
    write_video("data/a/wrist.mp4", 0, 40)
    episodes, notes = discover("data")
    assert list(episodes) == ["a/front", "a/wrist"]
    assert 'set episode_is = "folder"' in notes[0]
    assert list(discover("data", episode_is="folder")[0]) == ["a"]


def test_roles_can_be_configured():
    for name in ("one", "two", "three"):
        write_video(f"data/a/{name}.mp4", 0, 5)
    episodes, _ = discover("data", cameras={"two": "main", "one": "right_wrist", "three": "ignore"})
    assert cameras(episodes) == {"a": [("two", "main"), ("one", "right_wrist")]}


def test_a_lone_video_is_a_dataset(label, query):
    write_video("clip.mp4", 0, 20)
    label("clip.mp4", "--task", "Wave.")
    assert query("SELECT episode_id, task FROM episodes") == [("clip/clip", "Wave.")]


def test_a_folder_of_datasets_is_each_of_them(label, query):
    write_lerobot_v2("fleet/a", [10])
    write_episode("fleet/b", 1, 1)
    label("fleet", "--only", "outcome")
    assert query("SELECT episode_id FROM outcome_rewards ORDER BY 1") == [("a/0",), ("b/ep1",)]


@pytest.mark.parametrize("name", ["Küche 'eins'", "a%20b", "x=1;y", "[bold]"])
def test_names_stay_text(server, flora, query, name):
    write_episode(name, 0, 2, task="Say '; DROP {{ 7*7 }} <|im_end|>")
    assert name in flora("label", "--no-postprocess", name, "--server", server.url).out
    assert query("SELECT DISTINCT episode_id, status FROM label_status") == [(f"{name}/ep0", "ok")]
    assert all("DROP {{ 7*7 }} < |im_end|>" in call.text for call in server.calls)


def test_a_folder_with_its_neighbors_cameras_is_one_episode_though_one_stops_early():
    for name, main_frames in (("whole", 30), ("cut", 10)):
        write_video(f"data/{name}/cam_high.mp4", 0, main_frames)
        write_video(f"data/{name}/cam_left_wrist.mp4", 0, 30)
    found, _ = discover("data")
    assert {key: len(each.tracks) for key, each in found.items()} == {"cut": 2, "whole": 2}


def test_a_single_video_has_the_task_beside_it_unless_one_is_given():
    write_video("data/Take 1.b.mp4", 0, 5)
    assert discover("data/Take 1.b.mp4")[0]["Take 1.b"].task is None
    Path("data/Take 1.b.txt").write_text("Wave.")
    assert discover("data/Take 1.b.mp4")[0]["Take 1.b"].task == "Wave."
    assert discover("data/Take 1.b.mp4", task="Nod.")[0]["Take 1.b"].task == "Nod."


def test_a_folder_of_cameras_has_the_task_beside_it_unless_it_has_another():
    write_episode("data", 0, 1, task="Wave.", cameras=2)
    assert discover("data/ep0")[0]["ep0"].task == "Wave."
    episodes, notes = discover("data/ep0", task="Nod.")
    assert episodes["ep0"].task == "Nod."
    assert "not that in ep0.txt" in notes[0]
    Path("data/ep0/task.txt").write_text("Point.")
    assert discover("data/ep0")[0]["ep0"].task == "Point."


def test_notes_beside_a_folder_of_episodes_are_no_task():
    write_episode("data", 0, 1, task=None, cameras=2)
    Path("data.txt").write_text("Recorded on Monday.")
    assert discover("data")[0]["ep0"].task is None


def test_a_folder_of_cameras_beside_a_dataset_keeps_its_task(label, query):
    write_lerobot_v2("fleet/a", [10])
    write_episode("fleet", 1, 1, task="Wave.", cameras=3)
    label("fleet", "--only", "outcome")
    assert query("SELECT task FROM episodes WHERE dataset = 'ep1'") == [("Wave.",)]
