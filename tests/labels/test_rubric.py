import re
import tomllib

import pytest

from flora_assets.config.rubric import Rubric
from flora_assets.inference.request import BadAnswerError
from flora_assets.labels.rubric import Rubrics, parse
from tests.support.builders import RUBRIC, answer, recording, spec

CUP = Rubric.model_validate(tomllib.loads(RUBRIC))


def labeler(rubric=CUP, **options):
    return Rubrics(spec("rubric", **options).with_variant(rubric.to_variant()))


def test_the_worked_example():
    (question,) = labeler().plan(recording(5))
    assert re.fullmatch(question.request.answer_format.regex, "ANSWER: [0.1, 0.15, 0.5]")
    result = question.read(
        answer("<think>ANSWER: [0, 0, 0]? No.</think>\nANSWER: [0.1, 0.15, 0.5]")
    )
    (row,) = labeler().assemble(recording(5), [result])
    assert (row["step_scores"], row["total"], row["agreement"]) == ([0.1, 0.15, 0.5], 0.75, None)


def test_the_medoid_of_the_valid_samples_is_kept():
    lists = ["[0, 0, 0]", "[0.2, 0.3, 0.5]", "[0.7]", "[0.1, 0.15, 0.5]", "[0.1, 0.3, 0.5]"]
    medoid = parse(CUP, answer(*(f"ANSWER: {each}" for each in lists)))
    assert (medoid.step_scores, medoid.valid_samples) == ((0.1, 0.15, 0.5), 4)
    assert medoid.agreement == pytest.approx(1 - (0.75 + 0.25 + 0.15) / 3)


@pytest.mark.parametrize("values", ["", "0.1, 0.15", "0.1, 0.2, 0.5", "nan, 0, 0", "a, b, c"])
def test_one_allowed_value_a_step(values):
    with pytest.raises(BadAnswerError):
        parse(CUP, answer(f"ANSWER: [{values}]"))


@pytest.mark.parametrize(("seconds", "frames"), [(10, 20), (500, 166)])
def test_each_camera_is_a_video_of_its_own(seconds, frames):
    (question,) = labeler(samples=9).plan(recording(seconds, roles=("main", "left_wrist")))
    request = question.request
    assert [len(clip.times) for clip in request.frame_plans] == [frames, frames]
    assert all(65_536 <= c.canvas.width * c.canvas.height <= 131_072 for c in request.frame_plans)
    assert (request.thinking, request.samples, request.temperature) == (True, 9, 1)


def test_a_rubric_applies_to_the_tasks_that_it_names():
    cups = labeler(CUP.model_copy(update={"task": "*cup*"}))
    assert cups.plan(recording(5, task="Lift the CUP."))
    assert cups.plan(recording(5, task="Fold the towel.")) == []
