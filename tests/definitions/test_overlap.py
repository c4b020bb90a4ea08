"""Batches that `flora label` runs side by side."""

import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from flora_assets.definitions import runner
from flora_assets.definitions.overlap import BATCHES_AT_ONCE
from tests.support.painted import write_episode
from tests.support.server import error

pytestmark = pytest.mark.whole_run

OUTCOME = "--only", "outcome"


def configure(text=""):
    Path("flora.toml").write_text(f"[batches]\nmax_episodes = 1\n{text}")


def test_batches_of_several_datasets_are_at_the_server_together(server, label, query):
    configure()
    for number, dataset in enumerate(("one", "one", "two")):
        write_episode(dataset, number, 1)
    together = threading.Barrier(3, timeout=60)

    def answer(call):
        together.wait()
        return f"Score: {call.episode + 1}"

    server.intercept = answer
    assert label("one", "two", *OUTCOME) == {"outcome": 3}
    assert query("SELECT episode_id, score FROM outcome_rewards ORDER BY 1") == [
        ("one/ep0", 1),
        ("one/ep1", 2),
        ("two/ep2", 3),
    ]


@pytest.mark.parametrize(
    "settings",
    [
        "[models]\nin_flight = 1",
        "[models]\ninput_price = 1\noutput_price = 1\n[spending]\nmax_cost = 100",
    ],
)
def test_a_fixed_number_in_flight_and_a_cap_hold_across_batches(server, label, settings):
    configure(settings)
    for number in range(2):
        write_episode("data", number, 1)
    server.delay_s = 1.5
    assert label("data", *OUTCOME) == {"outcome": 2}
    assert server.most_in_flight == 1


def test_a_recording_in_two_batches_is_paid_for_once(server, label, query):
    configure()
    write_episode("data", 0, 1)
    for suffix in ("mp4", "txt"):
        shutil.copy(f"data/ep0.{suffix}", f"data/twin.{suffix}")
    server.delay_s = 1.5
    assert label("data", *OUTCOME) == {"outcome": 1}
    assert query("SELECT count(*) FROM outcome_rewards WHERE status = 'ok'") == [(2,)]


def test_after_a_failure_the_running_batches_finish_and_no_other_starts(
    flora, server, query, monkeypatch
):
    configure()
    for number in range(BATCHES_AT_ONCE + 1):
        write_episode("data", number, 1)
    together, has_failed = threading.Barrier(BATCHES_AT_ONCE, timeout=60), threading.Event()
    monkeypatch.setattr(runner, "alive", noting_the_end(runner.alive, has_failed))

    def answer(call):
        together.wait()
        if call.episode == 1:
            return error(401, "wrong key")
        assert has_failed.wait(60)
        return None

    server.intercept = answer
    outcome = flora("label", "--no-postprocess", "data", *OUTCOME, "--server", server.url, status=1)
    assert "wrong key" in outcome.err
    assert query("SELECT episode_id FROM outcome_rewards ORDER BY 1") == [
        ("data/ep0",),
        ("data/ep2",),
    ]


def noting_the_end(alive, ended):
    @contextmanager
    def noted(*arguments):
        try:
            with alive(*arguments):
                yield
        finally:
            ended.set()

    return noted
