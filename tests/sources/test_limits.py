from pathlib import Path

import numpy as np
import pytest

from flora_assets.config.recipe import Recipe
from flora_assets.config.rubric import read_rubrics
from flora_assets.errors import UsageError
from tests.support.painted import write_episode, write_frames, write_video


def test_an_episode_past_a_limit_is_a_row_with_the_reason(label, query):
    write_frames("data/wide.mp4", [np.zeros((16, 8200, 3), np.uint8)])
    write_video("data/long.mkv", 0, 2, times=[0, 13 * 3600 * 1000])
    write_episode("data", 0, 1, task="word " * 1000)
    for camera in range(17):
        write_video(f"data/many/cam_{camera}.mp4", 0, 2)
    assert label("data", "--task", "Wave.", status=3) == {}
    errors = dict(query("SELECT episode_id, error FROM failures"))
    assert "limit of 8192 pixels" in errors["data/wide"]
    assert "hours is over the limit of 12" in errors["data/long"]
    assert "limit of 4000 characters" in errors["data/ep0"]
    assert "17 cameras is over the limit of 16" in errors["data/many"]


def test_a_rubric_past_the_limit_is_refused():
    step = '[[steps]]\naction = "a"\ngrading = [{label = "b", points = 0.01}]\n'
    Path("r.toml").write_text('name = "r"\n' + step * 100)
    with pytest.raises(UsageError, match=r"steps: .* at most 64"):
        read_rubrics(("r.toml",))


def test_a_recipe_with_too_many_targets_is_refused():
    with pytest.raises(ValueError, match="at most 10000"):
        Recipe(name="r", targets={f"cell {number}": 0 for number in range(10_001)})
