"""Planning a source: its datasets' names, partial listings, and how much of the lake is read."""

import os
import shutil
from datetime import date
from pathlib import Path

import pytest

from flora_assets import Flora, FloraError
from flora_assets.api.notes import plan_notes
from flora_assets.catalog.opening import create_lake
from flora_assets.config.schema import Source
from flora_assets.labels.settings import load_settings
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import EPISODES
from flora_assets.pipeline.plan import LabelOptions, plan_labeling
from tests.support.painted import write_episode, write_lerobot_v2

TODAY = date(2025, 3, 14)


def settings():
    return load_settings(flags={"preset": "qwen"})


def plan(root, since=None, **options):
    source = Source(path=str(Path(root).absolute()), **options)
    return plan_labeling(create_lake("lake"), [source], settings(), LabelOptions(since=since))


def ingest(since=None, root="data"):
    """Return the folder of each dataset that is planned, by its name."""
    plans, errors = plan(root, since)
    if errors:
        raise errors[0]
    for each in plans:
        each.ingest(settings())
    return {p.dataset.name: os.path.relpath(p.dataset.source.path, root) for p in plans}


def test_datasets_with_one_folder_name_are_named_by_their_paths():
    for day in ("2025-01-01", TODAY):
        write_lerobot_v2(Path(f"data/{day}/kitchen"), [10])
    today = {f"{TODAY}-kitchen": f"{TODAY}/kitchen"}
    assert ingest() == {"2025-01-01-kitchen": "2025-01-01/kitchen", **today}
    assert ingest(TODAY) == today


def test_a_dataset_keeps_its_name_when_another_folder_gets_it_too():
    write_lerobot_v2(Path("data/2025-01-01/kitchen"), [10])
    assert ingest() == (first := {"kitchen": "2025-01-01/kitchen"})
    write_lerobot_v2(Path(f"data/{TODAY}/kitchen"), [20])
    assert ingest(TODAY) == (second := {f"{TODAY}-kitchen": f"{TODAY}/kitchen"})
    assert ingest() == first | second
    shutil.rmtree("data/2025-01-01")
    assert ingest() == second


def test_a_dataset_that_moved_inside_its_source_keeps_its_name():
    write_lerobot_v2(Path("data/new/kitchen"), [10])
    ingest()
    Path("data/new").rename("data/done")
    assert ingest() == {"kitchen": "done/kitchen"}


def test_a_dataset_has_the_same_name_when_it_is_given_by_its_own_path():
    for day in ("2025-01-01", TODAY):
        write_lerobot_v2(Path(f"data/{day}/kitchen"), [10])
    ingest()
    assert ingest(root=f"data/{TODAY}/kitchen") == {f"{TODAY}-kitchen": "."}


@pytest.mark.parametrize("new_name", [None, "pantry"])
def test_a_forgotten_folder_does_not_come_back_under_a_name_that_flora_picks(new_name):
    write_lerobot_v2(old := Path("data/2025-01-01/kitchen"), [10])
    ingest()
    if new_name:
        Flora("lake").lake_rename("kitchen", new_name)
    Flora("lake").lake_forget(new_name or "kitchen", yes=True)
    with pytest.raises(FloraError, match="has forgotten"):
        ingest(root=old)
    write_lerobot_v2(Path(f"data/{TODAY}/kitchen"), [20])
    plans, (error,) = plan("data")
    assert [each.dataset.name for each in plans] == [f"{TODAY}-kitchen"]
    assert f"has forgotten the dataset at {old.absolute()}" in str(error)
    assert [each.dataset.name for each in plan(old, name="other")[0]] == ["other"]


def test_recent_folders_in_another_format_wait_for_a_full_listing():
    write_episode("data/2025-01-01", 0, 1)
    ingest()
    Path(f"data/{TODAY}").mkdir()
    Path(f"data/{TODAY}/take.hdf5").touch()
    assert ingest(TODAY) == {}
    write_episode(f"data/{TODAY}", 1, 1)
    assert ingest(TODAY) == {"data": "."}


def test_recent_folders_are_not_one_dataset_once_the_source_holds_several():
    write_episode(f"data/{TODAY}", 0, 1)
    ingest()
    write_lerobot_v2(Path("data/2025-01-01/kitchen"), [10])
    ingest(root=f"data/{TODAY}")
    assert set(ingest()) == {"kitchen", str(TODAY)}
    assert ingest(TODAY) == {}


@pytest.mark.parametrize("folder", ["data", "data/monday"])
def test_a_dataset_put_among_known_videos_neither_hides_nor_doubles_them(folder):
    write_episode(folder, 0, 1)
    ingest()
    write_lerobot_v2(Path("data/exported"), [10])
    plans, (error,) = plan("data")
    assert not plans
    assert f"Move {Path('data/exported').absolute()} out of it" in str(error)
    Path("data/exported").rename("exported")
    (again,), errors = plan("data")
    assert (again.changes.by_episode(), errors) == ({}, [])


def test_a_dataset_can_become_a_folder_of_datasets_by_moving_its_files():
    write_lerobot_v2(Path("data"), [10])
    ingest()
    Path("data").rename("first")
    os.renames("first", "data/first")
    plans, errors = plan("data")
    assert ([each.dataset.name for each in plans], errors) == (["first"], [])


def test_videos_beside_a_dataset_are_said_to_be_left_out():
    write_lerobot_v2(Path("data/kitchen"), [10])
    Path("data/README.md").write_text("Not a recording.")
    assert not any("are not read" in note for note in plan_notes(plan("data")[0]))
    write_episode("data", 0, 1)
    assert any("are not read" in note for note in plan_notes(plan("data")[0]))


def test_a_rerun_reads_the_episodes_of_all_batches_at_once(monkeypatch):
    for number in range(4):
        write_episode("data", number, 1)
        ingest()
    scanned, scan = [], Lake.scan
    monkeypatch.setattr(Lake, "scan", lambda own, table: scanned.append(table) or scan(own, table))
    ingest()
    assert scanned.count(EPISODES) == 1
