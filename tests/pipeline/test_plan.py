"""Planning a source: its datasets' names, partial listings, and how much of the lake is read."""

import shutil
from datetime import date
from pathlib import Path

from flora_assets.config.load import load_settings
from flora_assets.config.schema import Source
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import EPISODES
from flora_assets.pipeline.plan import LabelOptions, plan_labeling
from tests.support.painted import write_episode, write_lerobot_v2

TODAY = date(2025, 3, 14)


def ingest(since=None):
    """Return the folder of each dataset that is planned, by its name."""
    settings, root = load_settings(flags={"preset": "qwen"}), Path("data").absolute()
    options = LabelOptions(since=since)
    plans, errors = plan_labeling(Lake.create("lake"), [Source(path=str(root))], settings, options)
    assert not errors
    for plan in plans:
        plan.ingest(settings)
    return {p.dataset.name: str(Path(p.dataset.source.path).relative_to(root)) for p in plans}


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
    assert set(ingest()) == {"kitchen", str(TODAY)}
    assert ingest(TODAY) == {}


def test_a_rerun_reads_the_episodes_of_all_batches_at_once(monkeypatch):
    for number in range(4):
        write_episode("data", number, 1)
        ingest()
    scanned, scan = [], Lake.scan
    monkeypatch.setattr(
        Lake, "scan", lambda own, table: scanned.append(table) or scan(own, table)
    )
    ingest()
    assert scanned.count(EPISODES) == 1
