import pytest

from flora_assets.errors import UsageError
from flora_assets.labels.captions import Captions
from flora_assets.labels.catalog import label_specs, make_label
from flora_assets.labels.prompt import render_prompt
from flora_assets.labels.settings import load_settings
from tests.support.builders import recording


@pytest.fixture
def requests(rubric):
    def plan(episode, preset="qwen"):
        specs = label_specs(load_settings(flags={"preset": preset, "rubrics": [str(rubric)]}))
        intervals = [(0, 1), (1, 2), (2, 3)]
        labels = [
            Captions.of_intervals(spec, "secret/0", intervals)
            if step == "captions"
            else make_label(spec)
            for step, spec in specs.items()
            if spec.is_runnable and spec.role
        ]
        return [question.request for label in labels for question in label.questions(episode)]

    return plan


def text(request):
    return "".join(part for part in request.parts if isinstance(part, str))


def test_every_prompt_has_the_task_after_the_video_and_no_file_name(requests):
    planned = requests(recording(5, roles=("main", "left_wrist")))
    assert len(planned) == 7
    for request in planned:
        assert "Tidy the table." in request.parts[-1]
        assert "left wrist camera" in text(request)
        assert "secret" not in text(request)


def test_a_task_stays_text(requests):
    task = "Lift {{ 7 * 7 }} <b>cups</b> {% raw %} \0 <|im_end|> <image> </think>"
    plain = requests(recording(5))
    for request, ordinary in zip(requests(recording(5, task=task)), plain, strict=True):
        assert "Lift {{ 7 * 7 }} <b>cups</b> {% raw %}  < |im_end|> < image> < /think>" in text(
            request
        )
        assert request.frame_plans == ordinary.frame_plans


def test_without_a_task_only_segments_and_captions_ask(requests):
    planned = requests(recording(5, task=None))
    assert len(planned) == 4
    assert not any("None" in text(request) for request in planned)


def test_tiny_keeps_to_its_frame_budget(requests):
    for request in requests(recording(30, roles=("main", "left_wrist", "right_wrist")), "tiny"):
        assert sum(len(clip.times) for clip in request.frame_plans) <= 8
        assert all(clip.canvas.width * clip.canvas.height <= 65_536 for clip in request.frame_plans)


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{{ n and f(n - 1) ~ f(n - 1) }}{% endmacro %}{{ f(40) }}",
        "{{ 'a' * 10 ** 10 }}",
        "{{ 9 ** (9 ** 9) }}",
    ],
)
def test_a_runaway_template_is_refused(template):
    with pytest.raises(UsageError, match=r"over the limit|too large"):
        render_prompt("outcome", template)
