from pathlib import Path

import pytest

from flora_assets.errors import SourceError
from tests.support.builders import discover
from tests.support.painted import write_video

CLEAN = (
    'id,task,front,left_wrist,policy\n007,"Fold it, twice",v/a.mp4,v/b.mp4,pi\n8,Wave,v/c.mp4,,\n'
)


@pytest.fixture(autouse=True)
def _videos():
    for name in "abc":
        write_video(f"data/v/{name}.mp4", 0, 5)


def read(text, name="list.csv"):
    Path("data", name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return discover(f"data/{name}")[0]


def test_a_row_is_an_episode():
    first, second = read(CLEAN).values()
    assert (first.key, first.task, first.metadata) == ("007", "Fold it, twice", {"policy": "pi"})
    assert [(t.role, Path(t.uri).name) for t in first.tracks] == [
        ("main", "a.mp4"),
        ("left_wrist", "b.mp4"),
    ]
    assert len(second.tracks) == 1


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("it;", "it,"),
        CLEAN.replace(",", "\t").replace("it\t", "it,"),
        "Episodes of May,,,,\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
        CLEAN.replace("id,task,front,left_wrist,policy", "ID , Task,Front,Left Wrist,POLICY,,"),
        CLEAN.replace("/", "\\").replace(",v", ", .\\v"),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(saved):
    assert read(saved) == read(CLEAN)


def test_json_lines_read_as_csv_does():
    lines = (
        '\ufeff{"id": "007", "Task": "Fold it, twice", "front": "v/a.mp4", "left_wrist": "v/b.mp4",'
        ' "policy": "pi"}\r\n\r\n{"id": 8, "task": "Wave", "front": "v/c.mp4", "left_wrist": null}'
    )
    assert read(lines, "list.jsonl") == read(CLEAN)


def test_a_folder_is_read_by_the_list_in_it():
    Path("data/Episodes.csv").write_text("video,instruction\nv/a.mp4,Wave\nv/later.mp4,Wave")
    episodes, notes = discover("data")
    assert {key: len(episode.tracks) for key, episode in episodes.items()} == {
        "v/a": 1,
        "v/later": 0,
    }
    assert "leaving out 2 of the videos" in notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "8,Again,v/a.mp4,,", "line 4: the id '8' is also that of"),
        (CLEAN + "9,Fold it, twice,v/a.mp4,v/b.mp4,pi", "line 4: more cells than columns"),
        (CLEAN + '9,"Fold it', "not valid CSV"),
        (CLEAN + "9,Wave", "line 4: the row names no video"),
        ("id,task\n1,Wave", "no column of video paths"),
        ("1,Wave,v/a.mp4", "needs a header line"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
    ],
    ids=range(7),
)
def test_an_unclear_list_names_the_cause(text, message):
    with pytest.raises(SourceError, match=message):
        read(text)
