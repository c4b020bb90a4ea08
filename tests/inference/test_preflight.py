from pathlib import Path

import pytest

from tests.support.painted import write_episode
from tests.support.vllm_like import act_as_vllm


@pytest.fixture
def ask(flora, server, rubric):
    Path("flora.toml").write_text('rubrics = "rubric.toml"\n[models]\nname = "qwen"')
    return lambda *words, status=0: flora(*words, "--server", server.url, status=status)


def test_a_sound_server_passes_every_check(ask, server):
    act_as_vllm(server, "qwen")
    checks = ask("doctor", "--format", "json").json()["checks"]
    names = ["model", "context", "frames", "constraints", "logprobs", "thinking"]
    assert {row["check"]: row["status"] for row in checks} == dict.fromkeys(names, "ok")
    write_episode("data", 0, 2)
    assert "Warning" not in ask("label", "--no-postprocess", "data").err


@pytest.mark.parametrize(
    ("flaw", "remedy"),
    [
        ({"name": "other"}, "it serves other. Set --model"),
        ({"context": 4096}, "--max-model-len"),
        ({"fault": "untrusting"}, "Start vLLM with --trust-request-mm-kwargs"),
        ({"fault": "drops frames"}, "32 of 64 frames, from 0.5 to 30.5 s"),
        ({"fault": "unconstrained"}, "constrain = false"),
        ({"fault": "no logprobs"}, "--max-logprobs 20"),
        ({"fault": "no parser"}, "--reasoning-parser qwen3"),
    ],
)
def test_a_flaw_is_named_with_its_remedy_before_any_call(ask, server, flaw, remedy):
    act_as_vllm(server, **{"name": "qwen"} | flaw)
    assert remedy in ask("doctor", status=1).out
    write_episode("data", 0, 2)
    assert (
        remedy in ask("label", "--no-postprocess", "data", "--only", "outcome,rubric", status=1).err
    )
    assert server.calls == []


def test_a_run_needs_only_what_its_own_requests_do(ask, server):
    act_as_vllm(server, "qwen", context=4096, fault="no logprobs")
    write_episode("data", 0, 2)
    ask("label", "--no-postprocess", "data", "--only", "captions")


def test_a_server_that_cannot_be_asked_gives_one_warning(ask, server, query):
    write_episode("data", 0, 2)
    assert (
        ask("label", "--no-postprocess", "data").err.count("Warning: could not check the server")
        == 1
    )
    assert query("SELECT score FROM outcome_rewards") == [(5,)]
    act_as_vllm(server, "qwen", fault="no routes")
    assert "unknown frames" in ask("doctor").out


def test_the_examination_can_be_turned_off(ask, server):
    Path("flora.toml").write_text("[models]\npreflight = false")
    act_as_vllm(server, "other")
    write_episode("data", 0, 2)
    ask("label", "--no-postprocess", "data", "--only", "outcome")


@pytest.mark.slow
def test_a_server_that_is_down_fails(flora):
    assert "cannot be reached" in flora("doctor", "--server", "http://127.0.0.1:9/v1", status=1).out
