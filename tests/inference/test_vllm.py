"""The `vllm` backend, with a stand-in for the command. tests/renderer has the real flags."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from flora_assets.config.machine import gpu_memory_gib
from flora_assets.config.schema import Model
from flora_assets.inference.vllm import serve_arguments
from flora_assets.labels.settings import load_settings
from tests.support.painted import write_episode
from tests.support.processes import start, wait_until
from tests.support.vllm_like import install_command, install_vllm, starts


@pytest.fixture
def own_server():
    Path("flora.toml").write_text('[models]\nbackend = "vllm"\nname = "qwen"\ngpus = 2\n')
    write_episode("data", 0, 2)


def all_ended():
    pids = ",".join(str(pid) for each in starts("bin") for pid in each["pids"])
    states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True, text=True)
    return all(state.startswith("Z") for state in states.stdout.split())


def test_an_op_starts_a_server_only_when_a_call_is_due_and_stops_it(
    own_server, flora, query, monkeypatch
):
    monkeypatch.setenv("PATH", install_vllm("bin"))
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")
    monkeypatch.delenv("NO_PROXY")
    flora("label", "--no-postprocess", "data", "--only", "outcome,dense")
    assert query("SELECT score FROM outcome_rewards") == [(5,)]
    (started,) = starts("bin")
    assert {"serve", "qwen", "--tensor-parallel-size=2", "--host=127.0.0.1"} < {
        *started["arguments"]
    }
    wait_until(all_ended, 5)
    flora("label", "--no-postprocess", "data", "--name", "copy", "--only", "outcome,dense")
    assert starts("bin") == [started]


@pytest.mark.parametrize(
    ("script", "message"),
    [("exit 3", "exited with 3"), ("exec sleep 60", "raise models.startup_s")],
)
def test_a_server_that_does_not_start_shows_its_log(
    own_server, flora, monkeypatch, script, message
):
    Path("flora.toml").write_text(Path("flora.toml").read_text() + "startup_s = 1")
    monkeypatch.setenv("PATH", install_command("bin", "vllm", f"echo CUDA out of memory; {script}"))
    said = flora("label", "--no-postprocess", "data", status=1).err
    assert message in said
    assert "CUDA out of memory" in said


def test_without_vllm_the_extra_is_named(own_server, flora, monkeypatch):
    monkeypatch.setattr("flora_assets.inference.vllm.vllm_command", lambda: None)
    assert "'.[vllm]'" in flora("label", "--no-postprocess", "data", status=1).err


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_the_server_ends_with_the_run(own_server, monkeypatch, stop):
    monkeypatch.setenv("PATH", install_vllm("bin", delay_s=600))
    with start("label", "--no-postprocess", "data") as run:
        wait_until(lambda: starts("bin"))
        run.send_signal(stop)
        assert "Traceback" not in run.communicate(timeout=30)[0]
    wait_until(all_ended, 5)


def test_an_adapter_is_served_on_its_base():
    Path("tuned").mkdir()
    config = {"base_model_name_or_path": "Qwen/Qwen3.5-9B", "r": 48}
    Path("tuned/adapter_config.json").write_text(json.dumps(config))
    assert serve_arguments(Model(name="tuned"), 1)[:4] == [
        "Qwen/Qwen3.5-9B",
        "--enable-lora",
        "--max-lora-rank=64",
        '--lora-modules={"name": "tuned", "path": "tuned"}',
    ]


@pytest.mark.parametrize(
    ("mib", "models", "sizes"),
    [
        (81559, {}, ["9B", "27B"]),
        (46068, {}, ["9B", "9B"]),
        (46068, {"gpus": 2}, ["9B", "27B"]),
        (24564, {}, ["4B", "4B"]),
        (24564, {"name": "Qwen/Qwen3.5-27B"}, ["27B", "27B"]),
    ],
)
def test_a_gpu_gets_vllm_with_a_model_that_fits(monkeypatch, request, mib, models, sizes):
    install_vllm("bin")
    monkeypatch.setenv("PATH", install_command("bin", "nvidia-smi", f"echo {mib}"))
    gpu_memory_gib.cache_clear()
    request.addfinalizer(gpu_memory_gib.cache_clear)
    chosen = load_settings(flags={"models": models}).models
    assert [chosen.segmenter.name, chosen.rewarder.name] == [f"Qwen/Qwen3.5-{s}" for s in sizes]
    assert chosen.captioner.backend == "vllm"
    assert (
        load_settings(flags={"models": {"url": "http://gpu/v1"}}).models.rewarder.backend == "auto"
    )
