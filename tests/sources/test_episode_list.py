from datetime import UTC, datetime
from pathlib import Path

import pytest

from flora_assets.errors import SourceError
from flora_assets.sources.dates import read_times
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


@pytest.mark.parametrize(
    ("written", "days"),
    [
        (["2026-12-25 9:30", "2026/12/25 09:30", "12/25/2026 9:30"], [25, 25, 25]),
        (["25.12.2026 09:30", "03.04.2026 09:30"], [25, 3]),
        (["03/04/2026 9:30", "yesterday"], [None, None]),
    ],
)
def test_recorded_at_is_read_as_people_write_it_or_a_note_says_why_not(written, days):
    write_video("a.mp4", 0, 2)
    rows = [f"{number},a.mp4,{time}" for number, time in enumerate(written)]
    Path("list.csv").write_text("\n".join(["id,video,recorded_at", *rows]))
    episodes, notes = discover("list.csv")
    assert [e.recorded_at and e.recorded_at.day for e in episodes.values()] == days
    assert ("the day or the month may come first" in " ".join(notes)) == (None in days)


def test_an_over_long_task_fails_its_own_row_by_line():
    write_video("a.mp4", 0, 2)
    Path("list.csv").write_text(f"id,video,task\n1,a.mp4,{'word ' * 40_000}\n2,a.mp4,Wave.\n")
    episodes, _ = discover("list.csv")
    assert "line 2: its task is over the limit" in episodes["1"].error
    assert episodes["2"].error is None


@pytest.mark.parametrize(
    "written",
    [
        "2026-12-25 11:30 UTC+2",
        "2026-12-25-09-30-00",
        "2026-12-25-09-30",
        "2026_12_25-09_30_00",
        "1798191000000",
        "Fri 25/12/2026 9:30",
    ],
)
def test_other_ways_to_write_one_time(written):
    assert read_times([written], print) == [datetime(2026, 12, 25, 9, 30, tzinfo=UTC)]


def test_a_zones_abbreviation_is_not_guessed():
    notes = []
    assert read_times(["2026-12-25 09:30 PST"], notes.append) == [None]
    assert "needs an offset such as -08:00, since PST may stand for several zones" in notes[0]
