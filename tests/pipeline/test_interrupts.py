import signal
import threading
from pathlib import Path

import pytest

from tests.support.painted import write_episode
from tests.support.processes import start

NO_PERIODIC_SAVE = "from flora_assets.inference import answers; answers._SAVE_EVERY_S = 600"


@pytest.mark.parametrize(
    ("stop", "batch"),
    [
        (signal.SIGTERM, 5),
        pytest.param(signal.SIGINT, 5, marks=pytest.mark.slow),
        pytest.param(signal.SIGTERM, 2, marks=pytest.mark.slow),
        (signal.SIGINT, 2),
    ],
)
def test_a_signal_saves_every_answer_so_far(server, label, query, stop, batch):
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
    prelude = f"{NO_PERIODIC_SAVE}; import signal; signal.signal(2, signal.default_int_handler)"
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
