import json
from contextlib import chdir
from functools import cache
from pathlib import Path

import pytest

from flora_assets import Flora
from tests.support.server import ScriptedServer
from tests.support.trainset import ACTIONS, CAPTIONS, RECIPES, write_sources
from tests.support.truth import Truth


@pytest.fixture(scope="module")
def labeled(tmp_path_factory):
    """Episodes painted 1 fail, though no frame shows a fault. Those painted 2 have a fault."""
    server, folder = ScriptedServer(), tmp_path_factory.mktemp("trainset")
    server.truths = {n: Truth(6, ACTIONS, score=1 if n == 1 else 5) for n in range(3)}
    server.truths[2].faults = [(1, 2, 1)]
    server.intercept = lambda call: (
        CAPTIONS[int(server.truthful(call).split()[1])] if call.kind == "captions" else None
    )
    with chdir(folder):
        for name, keys in RECIPES.items():
            Path(f"{name}.toml").write_text(f'name = "{name}"\n{keys}')
        Path("flora.toml").write_text('recipes = ["clips.toml", "whole.toml"]')
        flora = Flora(folder / "lake")
        assert flora.label(*write_sources(), server=server.url, fps=10).ok
    server.stop()
    return flora


@pytest.fixture(scope="module")
def exported(labeled, tmp_path_factory):
    @cache
    def export(manifest, layout="v3"):
        out = tmp_path_factory.mktemp("out")
        result = labeled.export(
            "trainset", manifest=manifest, out=out, layout=layout, action_horizon=1
        )
        return result, json.loads((out / "mixture.json").read_text())

    return export
