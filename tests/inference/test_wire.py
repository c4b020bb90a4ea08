"""What a vLLM server is sent. It ignores misspelt fields, so they are spelled out here."""

from pathlib import Path

import pytest

from tests.support.painted import write_episode


@pytest.fixture
def sent(server, flora, rubric):
    def label(settings=""):
        Path("flora.toml").write_text(settings)
        write_episode("data", 0, 5)
        flora("label", "--no-postprocess", "data", "--rubric", rubric, "--server", server.url)
        return {call.kind: call for call in server.calls}

    return label


def test_the_qwen_preset(sent):
    calls = sent()
    segments, outcome, rubric = (calls[kind].body for kind in ("segments", "outcome", "rubric"))
    assert [segments["model"], outcome["model"]] == ["Qwen/Qwen3.5-9B", "Qwen/Qwen3.5-27B"]
    assert [part["type"] for part in calls["segments"].parts] == ["video_url", "text"]
    assert len(calls["segments"].blocks[0][1]) == 64
    assert segments["media_io_kwargs"] == {"video": {"num_frames": -1, "fps": 4}}
    assert list(segments["structured_outputs"]) == ["regex"]
    assert segments["chat_template_kwargs"] == {"enable_thinking": False}

    clock = outcome["media_io_kwargs"]["video"]
    assert (clock["fps"], clock["num_frames"]) == (1000, -1)
    assert clock["frames_indices"] == [100 * mark.frame for mark in calls["outcome"].marks()]
    assert (outcome["logprobs"], outcome["top_logprobs"]) == (True, 20)
    assert outcome["structured_outputs"] == {"regex": "Score: [1-5]"}

    assert rubric["chat_template_kwargs"] == {"enable_thinking": True}
    assert rubric["thinking_token_budget"] < rubric["max_tokens"] == 8192
    assert min(calls["dense"].body["media_io_kwargs"]["video"]["frames_indices"]) == 0


def test_the_nvidia_preset_names_its_checkpoints_and_their_licence(sent, flora):
    calls = sent('preset = "nvidia-flora"\nmodels.shipped_prompts = true')
    assert {call.body["model"] for call in calls.values()} == {
        "nvidia/Flora-TempSeg",
        "nvidia/Flora-Captioner",
        "nvidia/Flora-Rewarder",
    }
    assert (calls["rubric"].body["n"], calls["rubric"].body["temperature"]) == (9, 1)
    assert "non-commercial" in flora("status").err


def test_no_prompt_names_a_file(sent):
    for call in sent().values():
        assert "ep0" not in call.text
        assert "Tidy the table." in call.text


def test_many_requests_are_in_flight_up_to_the_setting(server, label):
    Path("flora.toml").write_text("[models]\nin_flight = 6")
    for number in range(12):
        write_episode("data", number, 1)
    server.delay_s = 0.5
    label("data", "--only", "outcome")
    assert server.most_in_flight == 6


def test_rubrics_share_their_video_as_a_prefix_and_a_rubrics_samples_are_one_request(
    server, flora, rubric
):
    Path("other.toml").write_text(rubric.read_text().replace("cup", "mug"))
    Path("flora.toml").write_text('rubrics = ["rubric.toml", "other.toml"]\n[rubric]\nsamples = 9')
    write_episode("data", 0, 2)
    flora("label", "--no-postprocess", "data", "--only", "rubric", "--server", server.url)
    first, second = server.calls
    assert first.parts[:-1] == second.parts[:-1]
    assert first.parts[-1] != second.parts[-1]
    assert first.body["n"] == 9
