import signal
import threading
import time
from pathlib import Path

import pytest

from flora_assets.definitions.overlap import run_overlapped
from flora_assets.inference.context import Coordinator
from tests.support.painted import write_episode
from tests.support.processes import start

PRELUDE = """
from flora_assets.inference import answers
answers._SAVE_EVERY_S = 600
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
"""
# The system may hand a process's signal to any of its threads. This makes it choose another one.
ANOTHER_THREAD_GETS_SIGNALS = """
import threading
threading.Thread(target=threading.Event().wait, daemon=True).start()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
"""


@pytest.mark.parametrize(
    ("stop", "batch", "receiver"),
    [
        (signal.SIGTERM, 5, "main thread"),
        (signal.SIGINT, 5, "another thread"),
        (signal.SIGTERM, 2, "another thread"),
        (signal.SIGINT, 2, "main thread"),
    ],
)
def test_a_signal_saves_every_answer_so_far(server, label, query, stop, batch, receiver):
    Path("flora.toml").write_text(f"[models]\nin_flight = 1\n[batches]\nmax_episodes = {batch}")
    for number in range(5):
        write_episode("data", number, 1)
    is_stuck, release = threading.Event(), threading.Event()

    def hang_on_the_fourth(_):
        if len(server.calls) == 4:
            is_stuck.set()
            release.wait(60)

    server.intercept = hang_on_the_fourth
    arguments = "data", "--only", "outcome"
    prelude = PRELUDE + (ANOTHER_THREAD_GETS_SIGNALS if receiver == "another thread" else "")
    with start(
        "label", "--no-postprocess", *arguments, "--server", server.url, prelude=prelude
    ) as run:
        assert is_stuck.wait(120)
        run.send_signal(stop)
        assert "Traceback" not in run.communicate(timeout=30)[0]
    release.set()
    assert run.returncode != 0
    assert query("SELECT count(*) FROM model_calls") == [(3,)]
    server.take_calls()
    assert label(*arguments) == {"outcome": 2}


def test_overlapped_runs_stop_on_a_signal_that_their_own_thread_gets():
    coordinator, is_cancelled, woke = Coordinator(), threading.Event(), []
    coordinator.cancel = is_cancelled.set

    def run():
        time.sleep(0.3)  # The main thread is asleep by then.
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        woke.append(is_cancelled.wait(20))

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_overlapped([run], coordinator)
    finally:
        signal.signal(signal.SIGINT, before)
    assert woke == [True]
