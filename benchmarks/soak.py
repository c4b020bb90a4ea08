"""Killing writers at random moments, until the work is done, and comparing the rows."""

import multiprocessing
import random
import shutil
from collections import Counter
from importlib import import_module
from pathlib import Path

from benchmarks.measure import flora, report
from benchmarks.server import model_server
from flora_assets.catalog.views import connect
from tests.support.painted import write_episode

KILLS = 200
VIEWS = (
    "episodes", "motion", "segments", "captions", "outcome_rewards", "dense_rewards", "skills",
    "clips", "holds", "training_manifests",
)  # fmt: skip
_PROCESSES = multiprocessing.get_context("forkserver")
# Flora itself starts threads as it is imported, which a fork would lose.
_PROCESSES.set_forkserver_preload(["aiohttp", "alembic", "dagster", "scipy.optimize", "typer"])


def _phases(url):
    """Each is the commands that run side by side, and the longest wait before a kill."""
    label = ["label", "soaked", "second", "--server", url, "--no-postprocess"]
    return {
        "labeling": ([label, label, ["lake", "tidy"]], 0.7),
        "postprocessing": ([["check"], ["mix", "soak-recipe.toml"]], 1.5),
        "importing": ([["import", "labels", "soak-scores.csv"], ["lake", "tidy"]], 1),
        "trying": ([[*label, "--only", "outcome", "--model", "b", "--trial", "b"]], 0.7),
        "promoting": ([["lake", "use", "b"]], 1),
        "renaming": ([["lake", "rename", "second", "renamed"]], 0.15),
        "mixing": ([["mix", "soak-recipe.toml"]], 1.5),
        "tidying": ([["lake", "tidy", "--keep-hours", "0"]], 1),
        "forgetting": ([["lake", "forget", "soaked/ep1", "--yes"]], 3),
    }


def _start(command, lake):
    """Return a command's process once it has imported Flora, so that no kill is spent on that."""
    ready = _PROCESSES.Event()
    (process := _PROCESSES.Process(target=_run, args=(command, lake, ready))).start()
    assert ready.wait(120)
    return process


def _run(command, lake, ready=None):
    for module in ("cli.app", "definitions.runner", "api.label"):
        import_module(f"flora_assets.{module}")
    if ready:
        ready.set()
    if command[1:2] != ["forget"] or "soaked/ep1" in _episodes_to_forget(lake):
        flora(*command, "--lake", lake, "--config", "soak.toml")


def _episodes_to_forget(lake):
    """Forgetting what is already forgotten is an error."""
    if (edit := Path(lake, "unfinished_forgetting.json")).exists():
        return ["soaked/ep1"] if edit.read_text() else []
    return [id_ for (id_,) in connect(lake).sql("SELECT episode_id FROM episodes").fetchall()]


def _finish_despite_kills(commands, lake, longest_s, chance):
    """Start each command again whenever it is killed, and return the number of kills."""
    kills, left, processes = 0, dict(enumerate(commands)), {}
    while left:
        for key in left.keys() - processes.keys():
            processes[key] = _start(left[key], lake)
        victim = processes.pop(key := chance.choice(sorted(left)))
        victim.join(chance.uniform(longest_s / 20, longest_s * (1 + kills / 8)))
        if victim.is_alive():
            victim.kill()
            victim.join()
            kills += 1
        else:
            assert victim.exitcode == 0, f"flora {' '.join(left[key])} failed"
            del left[key]
    return kills


def _rows(lake):
    views = connect(lake)
    columns = "COLUMNS(lambda name: name NOT IN ('manifest_id', 'version'))"
    rows = {name: views.sql(f"SELECT {columns} FROM {name}").fetchall() for name in VIEWS}
    rows["answers"] = views.sql("SELECT episode_id, request_key FROM model_calls").fetchall()
    return {name: sorted(map(repr, each)) for name, each in rows.items()}


def soak():
    Path("soak.toml").write_text("[batches]\nmax_episodes = 2")
    Path("soak-recipe.toml").write_text('name = "all"')
    for number in range(4):
        write_episode("soaked" if number < 3 else "second", number, 6)
    Path("soak-scores.csv").write_text("episode_id,score\nsoaked/ep0,4\nsecond/ep3,4")
    chance, kills, lakes = random.Random(0), Counter(), 0
    with model_server() as url:
        for commands, _ in _phases(url).values():
            for command in commands:
                _run(command, "undisturbed")
        expected = _rows("undisturbed")
        assert expected["training_manifests"]
        while kills.total() < KILLS:
            flora("scan", "soaked", "second", "--lake", "killed", "--config", "soak.toml")
            for phase, (commands, longest_s) in _phases(url).items():
                kills[phase] += _finish_despite_kills(commands, "killed", longest_s, chance)
            found = _rows("killed")
            assert not [name for name in found if found[name] != expected[name]], (found, expected)
            shutil.rmtree("killed")
            lakes += 1
            print(f"  {kills.total()} kills so far", flush=True)
    report("Lakes that end with the rows of an undisturbed run", f"{lakes} of {lakes}", "all")
    for phase, count in kills.items():
        report(f"... kills during {phase}", str(count), "")
