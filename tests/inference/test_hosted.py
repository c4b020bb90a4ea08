"""Today's hosted models: their names, their prices, and estimates without a key."""

from pathlib import Path

import pytest

from flora_assets import Flora
from flora_assets.config.schema import Model
from flora_assets.errors import UsageError
from flora_assets.inference.prices import token_cost
from flora_assets.inference.profile import ServerProfile
from tests.support import providers
from tests.support.painted import write_episode
from tests.support.server import Reply

OUTCOME = "label", "data", "--only", "outcome", "--no-postprocess"
OPENAI, GPT = "https://api.openai.com/v1", "gpt-5.6-terra"


def test_a_rerouted_name_and_a_shutdown_date_are_told(server, flora, query):
    provider = providers.Provider(server, card={"shutdown_date": "2031-03-01"})
    reply = provider.server.inquiries
    server.inquiries = lambda *call: Reply(200, reply(*call).body | {"model": "successor"})
    write_episode("data", 0, 2)
    result = flora(*OUTCOME, *provider.flags)
    assert "asked for some-vlm, but successor answered" in result.out + result.err
    assert "shut down on 2031-03-01" in result.out
    assert query("SELECT DISTINCT answered_by FROM model_calls") == [("successor",)]


def test_an_unknown_model_gets_a_list_of_the_nearest(server, flora):
    provider = providers.Provider(server, model="gpt-5")
    server.listing = [{"id": name} for name in (*map(str, range(40)), GPT)]
    provider.refuse = lambda body, images: providers.refused("model gpt-5 does not exist")
    write_episode("data", 0, 2)
    assert f"it serves {GPT}, " in flora(*OUTCOME, *provider.flags, status=1).err


def test_cache_writes_are_turned_off_and_priced_if_they_happen(server, flora):
    provider = providers.Provider(server, model=GPT)
    write_episode("data", 0, 2)
    flora(*OUTCOME, *provider.flags)
    assert all(body["prompt_cache_options"] == {"mode": "explicit"} for body in provider.requests)
    model, profile = Model(name=GPT, url=OPENAI), ServerProfile()
    plain, written = (token_cost(model, profile, 10_000, 0, 0, n) for n in (0, 10_000))
    assert written == pytest.approx(1.25 * plain)


def test_geminis_filter_is_moderation(server, flora, query):
    provider = providers.Gemini(server)
    choice = {"message": {}, "finish_reason": "content_filter: PROHIBITED_CONTENT"}
    provider.intercept = lambda call: Reply(200, {"choices": [choice]})
    write_episode("data", 0, 2)
    flora(*OUTCOME, *provider.flags, status=None)
    assert query("SELECT status FROM outcome_rewards") == [("moderated",)]


def test_an_estimate_without_a_key_counts_images_as_the_provider_does(server, flora):
    gemini = providers.Gemini(server, model="gemini-3.8-flash", thinks=0)
    for number in range(4):
        write_episode("data", number, 2)
    pilot = *OUTCOME, *gemini.flags, "--limit", 1
    estimate = flora(*pilot, "--dry-run", "--format", "json").json()
    printed = flora(*pilot, "--dry-run").out
    assert gemini.requests == []
    flora(*pilot)
    assert estimate["prompt_tokens"] == pytest.approx(gemini.billed[-1][0], rel=0.03)
    assert estimate["whole_cost"] == pytest.approx(4 * estimate["cost"], rel=0.01)
    assert estimate["steps"][0]["cost_per_hour"] == pytest.approx(1800 * estimate["cost"])
    assert list(estimate["cheaper"].values()) == [pytest.approx(estimate["cost"] / 2)]
    assert "The flex tier" in printed


def test_nvidias_checkpoints_need_a_prompt_file_which_may_have_a_system_message(server):
    write_episode("data", 0, 2)
    Path("flora.toml").write_text('preset = "nvidia-flora"')
    provider = providers.Provider(server, model="nvidia/Flora-Rewarder")
    options = {"server": server.url, "only": "outcome", "postprocess": False}
    with pytest.raises(UsageError, match="shipped_prompts"):
        Flora().label("data", **options)
    assert provider.requests == []
    shipped = Path(providers.__file__).parents[2] / "flora_assets/labels/prompts/outcome.jinja"
    Path("own.jinja").write_text("{% filter system %}Judge.{% endfilter %}" + shipped.read_text())
    Path("flora.toml").write_text('preset = "nvidia-flora"\n[outcome]\nprompt = "own.jinja"')
    systems, reply = [], server.inquiries

    def without_system(path, body):
        systems.extend(body["messages"][:-1])
        return reply(path, body | {"messages": body["messages"][-1:]})

    server.inquiries = without_system
    assert Flora().label("data", **options).ok
    assert systems == [{"role": "system", "content": "Judge."}]
