"""The Python API: the same work as the commands, from any thread, with nothing printed."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import typer.main

from flora_assets import Flora, FloraError
from flora_assets.cli.app import app
from flora_assets.errors import SpendingCapError
from tests.support.painted import write_episode
from tests.support.vllm_like import act_as_vllm

pytestmark = pytest.mark.whole_run

FOR_THE_REVIEW_SERVER = {"port", "host", "reviewer", "tokens", "proxy", "proxy_header"}
ONLY_FOR_COMMANDS = {"lake", "config", "format", *FOR_THE_REVIEW_SERVER}


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name}_")
        elif name != "ui":
            yield prefix + name, command


@pytest.mark.parametrize(("name", "command"), list(commands(typer.main.get_command(app))))
def test_every_command_is_a_documented_method_with_its_flags_as_keywords(name, command):
    method = getattr(Flora, name)
    flags = {p.opts[0][2:].replace("-", "_") for p in command.params if p.opts[0][:2] == "--"}
    assert flags - ONLY_FOR_COMMANDS <= set(inspect.signature(method).parameters)
    assert method.__doc__
    assert name == "review" or all(p.help for p in command.params if p.name in flags)


@pytest.mark.quick
def test_one_video_gives_its_labels_and_prints_nothing(server, capfd):
    video = write_episode("data", 0, 3) / "ep0.mp4"
    result = Flora("lake").label(video, server=server.url, task="Tidy.", postprocess=False)
    assert (result.calls, result.cost, result.failures, result.ok) == (4, 0, [], True)
    caption = "Do 0 after None before None in episode 0."
    assert result.preview["captions"] == [{"start_s": 0.5, "end_s": 1.5, "caption": caption}]
    assert Flora("lake").sql("FROM outcome_rewards").pl()["score"].to_list() == [5]
    assert capfd.readouterr() == ("", "")


def test_the_command_shows_one_videos_labels(server, flora):
    video = write_episode("data", 0, 3) / "ep0.mp4"
    out = flora("label", video, "--server", server.url, "--task", "Tidy.", "--no-postprocess").out
    lines = [line.split() for line in out.splitlines()]
    assert ["0.5", "1.5", "Do", "0"] in [line[:4] for line in lines]
    assert ["5", "0.95"] in lines


def test_it_works_inside_a_running_event_loop(server, recwarn):
    async def notebook_cell():
        flora, keywords = Flora(), {"server": server.url, "model": "m", "only": "outcome"}
        estimate = flora.label("data", dry_run=True, **keywords)
        flora.doctor(server=server.url, model="m")
        return estimate.calls, flora.label("data", **keywords).calls, flora.check().ok

    write_episode("data", 0, 2)
    act_as_vllm(server, "m")
    assert asyncio.run(notebook_cell()) == (1, 1, True)
    assert not any("shutdown_asyncgens" in str(each.message) for each in recwarn)


def test_two_threads_can_label_at_once(server, query):
    def label(number):
        source = write_episode(f"data{number}", number, 1)
        return Flora().label(source, server=server.url, only=["outcome"], postprocess=False).calls

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(label, range(2))) == [1, 1]
    assert query("SELECT count(*) FROM outcome_rewards") == [(2,)]


def test_skipped_postprocessing_is_done_by_the_next_check(server):
    flora = Flora()
    flora.label(write_episode("data", 0, 3), server=server.url, only="captions", postprocess=False)
    assert flora.sql("FROM clips").fetchall() == []
    flora.check()
    assert flora.sql("SELECT passed_checks FROM clips").fetchall() == [(True,)]


def test_a_spending_cap_raises_with_what_was_done(server):
    Path("flora.toml").write_text("[models]\ninput_price = 1000")
    for number in range(2):
        write_episode("data", number, 1)
    with pytest.raises(SpendingCapError) as stopped:
        Flora().label("data", server=server.url, only="outcome", max_cost=1.5, postprocess=False)
    assert (stopped.value.result.calls, stopped.value.result.cost) == (1, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda flora: flora.label("nowhere"), "does not exist"),
        (lambda flora: flora.label("data", only=[]), "--only takes"),
        (lambda flora: flora.sql("SELECT 'a'::INT"), "Conversion"),
        (lambda flora: flora.probe(episodes=0), "--episodes must be"),
        (lambda flora: flora.eval("poems", references="r.csv"), "LABEL takes"),
        (lambda flora: flora.export("tape", out="out"), "FORMAT takes"),
        (lambda flora: flora.train_data(role="poet", out="out"), "--role takes"),
        (lambda flora: flora.accept(), "Name the"),
        (lambda flora: flora.review(html="no/folder/page.html"), "No such file"),
        (lambda flora: flora.doctor(server="http://127.0.0.1:9/v1"), "cannot be reached"),
    ],
)
def test_a_wrong_call_raises_flora_error(empty_lake, call, message):
    with pytest.raises(FloraError, match=message):
        call(Flora(empty_lake))
