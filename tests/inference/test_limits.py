"""Learning how much a server takes. The runs are trials, which start no Dagster run."""

from pathlib import Path

import pytest

from flora_assets.inference.refusals import read_refusal
from tests.support import providers
from tests.support.painted import write_episode


@pytest.fixture
def run(flora):
    """Label a 7 s episode. Return how many frames each answered request had, and the output."""
    write_episode("data", 0, 7)

    def label(provider, status=0):
        provider.questions.clear()
        flags = "--only", "outcome", "--trial", "t", *provider.flags
        result = flora("label", "data", *flags, status=status)
        return [len(call.blocks[0][1]) for call in provider.questions], result.out + result.err

    return label


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (413, "<html><h1>413 Request Entity Too Large</h1>nginx</html>", "body_size"),
        (413, "", "body_size"),
        (413, "Request too large", "body_size"),
        (400, "Request payload size exceeds the limit: 20971520 bytes.", "body_size"),
        (413, "Request too large on tokens per minute: Limit 6000, Requested 9000", "context"),
    ],
)
def test_too_many_bytes_are_told_from_too_many_tokens(status, message, kind):
    assert read_refusal(status, message).kind == kind


def test_a_limit_on_bytes_halves_the_requests_for_as_long_as_it_stands(server, run, flora):
    proxied = providers.Proxied(server, max_bytes=100_000, card={"context_length": 99_999})
    assert run(proxied)[0] == [32]
    assert "at most 32 a request" in flora("doctor", *proxied.flags).out
    proxied.max_bytes = 2**20
    assert "at most 64 a request" in flora("doctor", *proxied.flags).out


def test_a_limit_on_bytes_is_tried_with_the_fewest_frames(server, run):
    Path("flora.toml").write_text("[outcome]\nframes = 12")
    proxied = providers.Proxied(server, max_bytes=17_000, card={"context_length": 99_999})
    assert run(proxied)[0] == [8]


@pytest.mark.parametrize(
    ("settings", "status"), [("", 3), ("max_frames = 64", 1), ("preflight = false", 3)]
)
def test_a_limit_on_bytes_that_cannot_be_met_names_its_remedy(server, run, settings, status):
    Path("flora.toml").write_text(f'[models]\napi = "compatible"\n{settings}')
    frames, said = run(providers.Proxied(server, max_bytes=12_000), status)
    assert frames == []
    assert "client_max_body_size" in said


@pytest.mark.parametrize(
    ("shares", "frames", "status"),
    [([0.7], [64, 64], 0), ([0.7, 0], [64, 64], 3), ([0.1, 0.7], [64, 64, 38], 0)],
    ids=["once", "then no count", "twice"],
)
def test_only_a_second_low_count_sets_a_new_limit(server, run, shares, frames, status):
    ollama, shares = providers.Ollama(server, context=65536), iter(shares)
    ollama.intercept = lambda call: vars(ollama).update(share=next(shares, 1))
    usage = ollama.usage
    ollama.usage = lambda prompt, *rest: usage(int(prompt * vars(ollama).pop("share", 1)), *rest)
    Path("flora.toml").write_text("[models]\nattempts = 1")
    assert run(ollama, status)[0] == frames


@pytest.mark.parametrize(
    ("quirks", "found"),
    [
        ({"keep": lambda tokens: tokens[-17:]}, "at most 16 a request"),
        ({"context": 8192}, "at most 24 a request, a context of 8,080"),
    ],
    ids=["images", "context"],
)
def test_a_limit_on_images_is_told_from_a_small_context(server, flora, quirks, found):
    silent = providers.Ollama(server, card={}, **quirks)
    assert found in " ".join(flora("doctor", *silent.flags).out.split())


def test_a_limit_that_is_learned_late_buys_no_answer_again(server, flora):
    for number, seconds in enumerate((3, 3, 7)):
        write_episode("data", number, seconds)
    provider = providers.Provider(server, card={"context_length": 99_999})

    def refuse_once_two_are_answered(body, images):
        is_over = len(provider.questions) >= 2 and images > 16
        return is_over and providers.refused("At most 16 image(s) may be provided in one request.")

    provider.refuse = refuse_once_two_are_answered
    Path("flora.toml").write_text("[models]\nin_flight = 1")
    command = "label", "data", "--only", "outcome", "--trial", "t", *provider.flags
    flora(*command)
    frames = {call.episode: len(call.blocks[0][1]) for call in provider.questions}
    assert len(provider.questions) == len(frames) == 3
    assert sorted(count > 16 for count in frames.values()) == [False, True, True]
    flora(*command)
    assert len(provider.questions) == 3
