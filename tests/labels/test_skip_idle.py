"""`[segments] skip_idle`."""

import re
from pathlib import Path

from flora_assets import Flora
from tests.support.robots import arm, write_robot, write_states
from tests.support.truth import Truth

ACTIONS = "SELECT round(start_s, 1), round(end_s, 1) FROM segments ORDER BY 1"


def states(active):
    return arm(2, active=active, seconds=40)


def frames_sent(server):
    return [[mark.frame for mark in call.marks()] for call in server.take_calls()]


def test_only_the_time_with_movement_is_shown_and_paid_for(server, query):
    root = write_robot("data", [states((15, 23))], ["x", "y"])
    server.truths[0] = Truth(40, [(15.5, 19), (19, 22.5)])
    Path("flora.toml").write_text('labels = "segments"\n[segments]\nskip_idle = true')
    assert Flora().label("data", server=server.url, dry_run=True).calls == 1
    Flora().label("data", server=server.url, postprocess=False)
    (frames,) = frames_sent(server)
    assert 135 <= min(frames) <= 145
    assert 235 <= max(frames) <= 245
    assert query(ACTIONS) == [(15.5, 19), (19, 22.5)]

    write_states(root, 0, states((15, 34)))
    server.truths[0].actions.append((25, 33))
    Flora().label("data", server=server.url, postprocess=False)
    assert len(frames_sent(server)) == 2
    assert query(ACTIONS) == [(15.5, 19), (19, 22.5), (25, 33)]
    assert Flora().label("data", server=server.url, dry_run=True).episodes == 0


def test_an_episode_without_idle_ends_keeps_its_answers(label):
    write_robot("data", [states((0, 40))], ["x", "y"])
    assert label("data", "--only", "segments") == {"segments": 4}
    Path("flora.toml").write_text("[segments]\nskip_idle = true")
    assert label("data", "--only", "segments") == {}


def test_contact_sheets_start_and_end_with_the_movement(label, server):
    write_robot("data", [states((15, 23))], ["x", "y"])
    Path("flora.toml").write_text('[segments]\nskip_idle = true\nstrategy = "sheets"')
    prompts = []
    server.intercept = lambda call: prompts.append(call.text) or '{"segments":[]}'
    label("data", "--only", "segments")
    first, last = map(float, re.search(r"from ([\d.]+) s to ([\d.]+) s", prompts[0]).groups())
    assert (round(first), round(last)) == (14, 24)
