"""A first run with only --server and --model, against each provider's quirks."""

from pathlib import Path

import pytest

from flora_assets import Flora, errors
from flora_assets.config.schema import Model
from flora_assets.inference.providers.base import ServerInfo, key_variable
from flora_assets.inference.refusals import read_refusal
from flora_assets.inference.registry import PROVIDERS
from tests.support import providers
from tests.support.painted import write_episode
from tests.support.providers import refused
from tests.support.server import Reply, error

OUTCOME = "label", "data", "--only", "outcome", "--no-postprocess"


def images(call):
    return sum(len(jpegs) for _, jpegs in call.blocks)


def label_outcomes(provider):
    url, model = provider.server.url, provider.model
    return Flora().label("data", server=url, model=model, only="outcome", postprocess=False)


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        (providers.Gpt5, "score"),
        (providers.Azure, "score"),
        (providers.Gemini, "score"),
        (providers.Anthropic, "score"),
        (providers.DashScope, "logprobs"),
        (providers.Sglang, "logprobs"),
        (providers.Taciturn, "logprobs"),
        (providers.Ollama, "logprobs"),
    ],
)
def test_all_five_labels_work_at_once_and_are_paid_for_once(
    server, flora, query, rubric, kind, source
):
    provider = kind(server)
    write_episode("data", 0, 7)
    command = "label", "data", "--no-postprocess", "--rubric", rubric, *provider.flags
    result = flora(*command, "--format", "json")
    assert "frames as images" in result.err
    assert "vLLM" not in result.out + result.err
    assert query("SELECT count(*) FROM label_status WHERE status = 'ok'") == [(5,)]
    reward = 1 if source == "score" else pytest.approx(0.95)
    assert query("SELECT score, reward, reward_source FROM outcome_rewards") == [
        (5, reward, source)
    ]
    totals = (
        "SELECT count(prompt_tokens), sum(prompt_tokens), sum(completion_tokens) FROM model_calls"
    )
    assert query(totals) == [(len(provider.billed), *map(sum, zip(*provider.billed, strict=True)))]
    assert len(provider.billed) <= len(provider.questions) + 12
    provider.requests.clear()
    flora(*command)
    assert provider.requests == []
    write_episode("data", 1, 1)
    flora(*OUTCOME, *provider.flags)
    assert len(provider.requests) == 1


def test_money_counts_hidden_thinking_and_preflight_at_list_prices(server, flora, query):
    gemini = providers.Gemini(server)
    for number in range(3):
        write_episode("data", number, 2)
    pilot = flora(*OUTCOME, *gemini.flags, "--limit", 1, "--max-cost", 1, "--format", "json").json()
    listed = sum(prompt * 0.3 + answer * 2.5 for prompt, answer in gemini.billed) / 1e6
    assert pilot["spent"] == pytest.approx(listed)
    assert sum(cost for (cost,) in query("SELECT cost FROM model_calls")) == pytest.approx(listed)
    estimate = flora(*OUTCOME, *gemini.flags, "--dry-run", "--format", "json").json()
    rest = flora(*OUTCOME, *gemini.flags, "--format", "json").json()
    assert estimate["cost"] == pytest.approx(rest["spent"], rel=0.01)


def test_a_cap_also_holds_for_preflight(server, flora):
    gemini = providers.Gemini(server)
    write_episode("data", 0, 2)
    flora(*OUTCOME, *gemini.flags, "--max-cost", 0.0004, status=1)
    assert sum(prompt * 0.3 + answer * 2.5 for prompt, answer in gemini.billed) / 1e6 <= 0.0004


def test_a_cut_off_answer_gets_a_higher_limit(server, flora, query):
    gpt = providers.Gpt5(server, thinks=5000)
    write_episode("data", 0, 2)
    flora(*OUTCOME, *gpt.flags)
    assert [call.body["max_completion_tokens"] for call in gpt.questions] == [2060, 8204]
    assert {call.body["reasoning_effort"] for call in gpt.questions} == {"low"}
    write_episode("data", 1, 2)
    flora(*OUTCOME, *gpt.flags)
    assert len(gpt.questions) == 3


def test_given_settings_win_and_headers_are_sent_but_not_stored(server, flora, monkeypatch):
    plain = providers.Provider(server)
    monkeypatch.setenv("TEAM_KEY", "dummy-from-environment")
    Path("flora.toml").write_text("""[models]
        max_frames = 4
        reasoning_effort = "high"
        service_tier = "flex"
        extra_body = {Top_K = 3, temperature = 0.5}
        headers = {api-key = "dummy-literal-key", X-Team = "$TEAM_KEY"}""")
    write_episode("data", 0, 2)
    flora(*OUTCOME, *plain.flags)
    (call,) = plain.questions
    expected = {"reasoning_effort": "high", "service_tier": "flex", "Top_K": 3, "temperature": 0.5}
    assert expected.items() <= call.body.items()
    assert images(call) == 4
    assert server.headers["api-key"] == "dummy-literal-key"
    assert server.headers["X-Team"] == "dummy-from-environment"
    files = [path for path in Path("flora-lake").rglob("*") if path.is_file()]
    assert not any(b"dummy-literal-key" in path.read_bytes() for path in files)
    assert not Flora().sql("FROM stored_datasets WHERE settings LIKE '%dummy%'").fetchall()


def test_a_given_field_is_never_dropped(server):
    Path("flora.toml").write_text("[models]\nextra_body = {top_k = 3}")
    write_episode("data", 0, 2)
    with pytest.raises(errors.FieldRefusedError, match="refuses top_k"):
        label_outcomes(providers.Gpt5(server))


def test_dropping_a_field_keeps_the_answers_already_paid_for(server, flora):
    plain = providers.Provider(server)
    write_episode("data", 0, 2)
    flora(*OUTCOME, *plain.flags)
    plain.refuse = lambda body, images: "seed" in body and refused("'seed' is not supported")
    write_episode("data", 1, 2)
    flora(*OUTCOME, *plain.flags)
    Path("flora.toml").write_text('[models]\nomit = ["seed"]')
    flora(*OUTCOME, *plain.flags)
    assert [call.episode for call in plain.questions] == [0, 1]


def test_a_refusal_that_only_quotes_a_fields_name_teaches_nothing(server, flora):
    plain = providers.Provider(server)
    write_episode("data", 0, 2)
    plain.intercept = lambda call: call.episode == 0 and refused("Cannot do: plant the seed")
    flora(*OUTCOME, *plain.flags, status=3)
    write_episode("data", 1, 2)
    flora(*OUTCOME, *plain.flags, status=3)
    assert "seed" in plain.questions[0].body


def test_a_server_that_would_drop_frames_gets_fewer(server, flora):
    ollama = providers.Ollama(server)
    write_episode("data", 0, 7)
    assert "on Ollama: frames as images, at most 10" in flora(*OUTCOME, *ollama.flags).err
    assert [images(call) for call in ollama.questions] == [10]


@pytest.mark.parametrize(
    ("tokens", "settings"), [(768, ""), (256, "max_frames = 64")], ids=["too few", "given"]
)
def test_a_context_that_is_too_small_stops_with_that_servers_remedy(
    server, flora, query, tokens, settings
):
    ollama = providers.Ollama(server, tokens_per_image=tokens)
    Path("flora.toml").write_text(f"[models]\n{settings}")
    write_episode("data", 0, 7)
    assert "OLLAMA_CONTEXT_LENGTH" in flora(*OUTCOME, *ollama.flags, status=1).err
    assert ollama.questions == []
    ollama.context = 65536
    flora(*OUTCOME, *ollama.flags)
    assert [images(call) for call in ollama.questions] == [64]


def test_frames_dropped_during_a_run_never_make_a_label(server, flora, query):
    ollama = providers.Ollama(server, context=65536)
    write_episode("data", 0, 1)
    flora(*OUTCOME, *ollama.flags)
    ollama.context = 8192
    write_episode("data", 1, 7)
    assert "dropped frames" in flora(*OUTCOME, *ollama.flags).err
    assert [images(call) for call in ollama.questions] == [10, 64, 64, 26]
    calls = (
        "SELECT status, samples IS NULL FROM model_calls WHERE episode_id = 'data/ep1' ORDER BY 1"
    )
    assert query(calls) == [("ok", False), ("truncated", True), ("truncated", True)]


def test_a_server_that_tiles_images_is_not_taken_to_drop_them(server, flora, query):
    tiling = providers.Provider(server)
    tiling.image_tokens = lambda width, height: 85 + (1500 if min(width, height) > 512 else 0)
    write_episode("data", 0, 7)
    flora("label", "data", "--no-postprocess", *tiling.flags)
    assert query("FROM model_calls WHERE status != 'ok'") == []


def test_a_model_that_ignores_images_is_refused(server, flora):
    blind = providers.Provider(server, image_tokens=lambda width, height: 0)
    write_episode("data", 0, 2)
    assert "ignores images" in flora(*OUTCOME, *blind.flags, status=1).err


def test_a_gateway_to_vllm_keeps_vllms_requests(server, label):
    server.listing = [{"id": "served-model"}]
    write_episode("data", 0, 2)
    Flora().label("data", server=server.url, only="outcome", postprocess=False)
    assert {"media_io_kwargs", "structured_outputs"} <= set(server.calls[-1].body)


@pytest.mark.parametrize(
    ("reply", "kind", "remedy"),
    [
        (error(402, "Insufficient credits"), errors.NoCreditError, "no credit"),
        (Reply(200, {"error": {"code": 402, "message": "No"}}), errors.NoCreditError, "no credit"),
        (refused("Over", status=429, code="insufficient_quota"), errors.QuotaError, "billing"),
        (error(429, "Slow down"), errors.QuotaError, "in_flight"),
        (error(401, "Who?"), errors.WrongKeyError, "FLORA_API_KEY"),
        (Reply(400, [{"error": {"message": "API key not valid."}}]), errors.WrongKeyError, "key"),
        (error(429, "Later", Retry_After=7200), errors.RetryLaterError, "120 minutes"),
    ],
)
def test_each_error_has_its_class_and_remedy(server, reply, kind, remedy):
    plain = providers.Provider(server, refuse=lambda body, images: reply)
    Path("flora.toml").write_text("[models]\npatience_s = 0.1")
    write_episode("data", 0, 2)
    with pytest.raises(kind, match=remedy) as raised:
        label_outcomes(plain)
    assert "vLLM" not in str(raised.value)


def answer(**choice):
    return Reply(200, {"choices": [{"message": {"content": "Score: 5"}} | choice]})


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (answer(logprobs={"content": [{"token": "5", "logprob": None}]}), "bad_response"),
        (Reply(200, {"choices": []}), "bad_response"),
        (Reply(200, ""), "bad_response"),
        (answer(finish_reason="error"), "refused"),
        (Reply(200, {"error": {"code": 502}, "usage": {"prompt_tokens": 9}}), "refused"),
        (answer(finish_reason="content_filter"), "moderated"),
        (error(403, "Your input was flagged by moderation"), "moderated"),
    ],
)
def test_one_bad_response_is_one_failed_row(server, query, reply, status):
    plain = providers.Provider(server)
    plain.intercept = lambda call: call.episode == 1 and reply
    Path("flora.toml").write_text("[models]\npatience_s = 0.5")
    for number in range(3):
        write_episode("data", number, 1)
    assert "data/ep1" in str(label_outcomes(plain).failures)
    rows = query("SELECT status FROM outcome_rewards ORDER BY episode_id")
    assert rows == [("ok",), (status,), ("ok",)]


def test_a_refused_episode_alone_in_its_batch_does_not_stop_the_others(server, query):
    plain = providers.Provider(server)
    plain.intercept = lambda call: call.episode == 0 and refused("Cannot decode the image")
    Path("flora.toml").write_text(
        "models.input_price = 1\nbatches.max_episodes = 1\nspending.max_cost = 5"
    )
    for number in range(2):
        write_episode("data", number, 1)
    label_outcomes(plain)
    assert query("SELECT status FROM outcome_rewards ORDER BY episode_id") == [
        ("refused",),
        ("ok",),
    ]


def test_doctor_examines_again_and_the_estimate_uses_it(server, flora):
    gemini = providers.Gemini(server)
    write_episode("data", 0, 2)
    assert "has not been examined" in flora(*OUTCOME, *gemini.flags, "--dry-run").out
    assert gemini.requests == []
    assert "takes about 1122 tokens" in flora("doctor", *gemini.flags).out
    estimate = flora(*OUTCOME, *gemini.flags, "--dry-run", "--format", "json").json()
    assert estimate["prompt_tokens"] == pytest.approx(20 * 1120, rel=0.02)


@pytest.mark.parametrize(
    ("url", "name", "variable"),
    [
        ("https://api.openai.com/v1", "openai", "OPENAI_API_KEY"),
        ("https://team.openai.azure.com/openai/v1", "azure", "AZURE_OPENAI_API_KEY"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "gemini", "GEMINI_API_KEY"),
        ("http://localhost:11434/v1", "ollama", "FLORA_API_KEY"),
        ("https://api.openai.com.example/v1", None, "FLORA_API_KEY"),
    ],
)
def test_a_providers_own_key_goes_only_to_its_hosts(url, name, variable):
    found = [each.name for each in PROVIDERS.values() if each.recognizes(ServerInfo(url))]
    assert found == ([name] if name else [])
    assert key_variable(Model(url=url)) == variable


@pytest.mark.parametrize(
    ("status", "message", "limit"),
    [
        (400, "request (20019 tokens) exceeds the available context size (16384 tokens)", 16384),
        (400, "This model's maximum context length is 4096 tokens. You requested 5000", 4096),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", 200000),
        (
            429,
            "Request too large for gpt-4o on tokens per min: Limit 30000, Requested 45000",
            30000,
        ),
    ],
)
def test_a_context_is_read_from_a_refusal(status, message, limit):
    refusal = read_refusal(status, message)
    assert (refusal.kind, refusal.context_limit()) == ("context", limit)
