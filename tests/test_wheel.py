"""The built package, away from the checkout, on real footage."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import ROOT

SETS = ("v30-robomind-franka", "v30-bridge", "v21-g1-bottle-subset")
VIEWS = ("segments", "captions", "outcome_rewards", "dense_rewards", "rubric_rewards", "clips")
THROUGH_THE_API = """
import pickle, sys
import flora_assets

site, url, views, *sources = sys.argv[1:]
assert flora_assets.__file__.startswith(site), flora_assets.__file__
assert flora_assets.Flora("api").label(sources, server=url, rubric="rubric.toml").ok
rows = {
    lake: {view: sorted(map(repr, flora_assets.Flora(lake).sql(f"FROM {view}").fetchall()))
           for view in views.split()}
    for lake in ("api", "command")
}
pickle.dump(rows, open("rows.pickle", "wb"))
"""


@pytest.mark.slow
def test_the_api_and_the_command_give_equal_rows(server, footage, rubric):
    shutil.copytree(ROOT / "flora_assets", "source/flora_assets")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "./source"], check=True)
    subprocess.run(
        [*pip, "install", *offline, "--target", "site", *Path().glob("*.whl")], check=True
    )
    site, sources = Path("site").absolute(), [footage / name for name in SETS]
    env, server.looks = os.environ | {"PYTHONPATH": str(site)}, False

    flags = ["--server", server.url, "--rubric", rubric, "--lake", "command"]
    subprocess.run([site / "bin" / "flora", "label", *sources, *flags], check=True, env=env)
    script = [sys.executable, "-c", THROUGH_THE_API, site, server.url, " ".join(VIEWS), *sources]
    subprocess.run(script, check=True, env=env)

    rows = pickle.loads(Path("rows.pickle").read_bytes())
    assert rows["api"] == rows["command"]
    assert all(len(rows["api"][view]) >= 5 for view in VIEWS)
