import json
from itertools import chain
from pathlib import Path

from flora_assets.training.samples import TrainingSet
from tests.support.painted import write_episode
from tests.support.review import serving
from tests.support.truth import Truth


def test_samples_are_what_labeling_sent_with_the_reviews_as_answers(server, label, flora, rubric):
    def data(role, *more, status=0):
        return flora("train", "data", "--role", role, "--out", role, *more, status=status)

    for number, seconds in enumerate([14, 3, 3, 3]):
        server.truths[number] = Truth(seconds, [(0.5, 2)], [(1, 2, 1)])
        write_episode("data", number, seconds)
    flora("label", "--no-postprocess", "data", "--server", server.url, "--rubric", rubric)
    sent = {(call.text, *(j for _, block in call.blocks for j in block)) for call in server.calls}
    assert "accept whole episodes" in data("segmenter", status=2).err
    with serving("flora-lake") as client:
        client.edit("data/ep0", "boundary", 0, start_s=1, end_s=13)
        client.edit("data/ep1", "caption", 0, caption="Pour the tea")
        client.edit("data/ep2", "outcome", score=2)
        client.edit("data/ep0", "accept")
        client.edit("data/ep1", "accept")
    rows = [{"episode_id": f"data/{key}", "step_scores": [0.2, 0.15, 0]} for key in ("ep2", "gone")]
    rows += [{"episode_id": f"data/{key}", "step_scores": [1, 0, 0]} for key in ("ep1", "ep3")]
    Path("steps.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data("segmenter")
    data("captioner")
    said = data("rewarder", "--references", "reviews", "--references", "steps.jsonl").err
    assert "1 episodes that are not there" in said
    assert "1 rubric samples: step 1 cannot earn 1" in said  # For ep1, the review wins.
    assert "is not empty" in data("segmenter", status=2).err

    answers = set()
    for role in ("segmenter", "captioner", "rewarder"):
        made = TrainingSet.read(Path(role))
        assert not {s.episode_id for s in made.train} & {s.episode_id for s in made.validation}
        for sample in made.train + made.validation:
            answers.add((sample.episode_id[-1], sample.answer))
            request, jpegs = sample.request(made.folder)
            asked = "".join(p for p in request.parts if isinstance(p, str)), *chain(*jpegs)
            is_moved = (role, sample.episode_id) == ("captioner", "data/ep0")
            assert (asked in sent) != is_moved
    assert answers > {
        ("0", '{"segments":[{"s":60,"e":300,"lo":false,"ro":false}]}'),
        ("0", '{"segments":[{"s":0,"e":60,"lo":true,"ro":false}]}'),
        ("1", "Pour the tea."),
        ("1", f"Worst: 1\nQuality:\n33333311{'3' * 24}\nRationales:\n7-8 Fault 1."),
        ("2", "ANSWER: [0.2, 0.15, 0]"),
    }
    assert {answer for key, answer in answers if key == "2"} == {
        "Score: 2",
        "ANSWER: [0.2, 0.15, 0]",
    }
