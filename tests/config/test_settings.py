from pathlib import Path

import pytest

from flora_assets.config import machine
from flora_assets.config.rubric import read_rubrics
from flora_assets.core.notices import TINY_MODEL
from flora_assets.errors import UsageError
from flora_assets.labels.settings import load_settings
from tests.support.builders import RUBRIC

URL = "http://127.0.0.1:9/v1"
CLEAN = f'labels = ["outcome"]\n[models]\nurl = "{URL}"\nin_flight = 4\n'


def load(text, **flags):
    Path("flora.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(flags=flags)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[segments]\nprofil = 'long'", "segments.profil: unknown key; did you mean profile?"),
        ("[models.rewarder]\nin_flight = 0", "models.rewarder.in_flight: Input should be greater"),
        ("[[sources]]\npath = 'a'\n[[sources]]\ntask = 'b'", "sources[2].path: Field required"),
        ("[models]\nurl = 'localhost:8000'", "models.url[1]: expected a base URL"),
        ("[models.judge]\napi = 'x'", "models.judge.api: there is no x, only vllm"),
        ("[[sources]]\npath = 'a'\nformat = 'x'", "sources[1].format: there is no x, only auto"),
        ("labels = 'poems'", "labels: there is no poems, only segments"),
        ("models = 3", "models: expected a table"),
        ("[dense]\nhz = nan", "dense.hz"),
        ("preset = 'Hosted'", "preset: hosted was removed. Leave it out"),
        ("preset = qwen", "not valid TOML"),
        ("preset = 'é'".encode("utf-16"), "save it as UTF-8"),
        ("#" * 2**21, "over the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_names_the_key_or_the_cause(text, message):
    with pytest.raises(UsageError) as refused:
        load(text)
    assert message in str(refused.value)


@pytest.mark.parametrize(
    "line", ["api_key = 'sk-123'", "api_key_env = 'sk-123'", "url = 'http://u:sk-123@h/v1'"]
)
def test_a_key_in_the_file_is_refused_and_not_repeated(line):
    with pytest.raises(UsageError) as refused:
        load(f"[models]\n{line}")
    assert "sk-123" not in str(refused.value)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n\r\n"),
        f'Labels = "Outcome"\n[MODELS]\nURL = ["{URL}/ "]\nin-flight = "4"',
    ],
)
def test_the_file_reads_the_same_however_it_was_saved(saved):
    assert load(saved) == load(CLEAN)


def test_flags_beat_a_roles_table_which_beats_the_shared_one():
    text = f"[models]\nurl = '{URL}'\nname = 'shared'\n[models.captioner]\nname = 'own'"
    models = load(text).models
    assert [models.segmenter.name, models.captioner.name] == ["shared", "own"]
    assert load(text, models={"name": "flag"}).models.captioner.name == "flag"


def test_without_a_server_or_a_gpu_the_model_is_tiny(monkeypatch):
    monkeypatch.setattr("flora_assets.config.machine.can_use_gpu", lambda: False)
    assert load("").models.rewarder.name == TINY_MODEL
    served = load("", models={"url": URL, "name": "other"}).models.rewarder
    assert (served.transport, served.max_frames) == ("video", None)


def test_paths_are_relative_to_the_file():
    Path("conf").mkdir()
    Path("conf/f.toml").write_text("rubrics = 'r.toml'\n[[sources]]\npath = '../data'")
    settings = load_settings(Path("conf/f.toml"))
    assert settings.rubrics == (str(Path("conf/r.toml").absolute()),)
    assert settings.sources[0].path == str(Path("data").absolute())


def test_a_rubric_reads_the_same_in_every_format(rubric):
    (clean,) = read_rubrics((str(rubric),))
    Path("r.JSON").write_text("\ufeff" + clean.model_dump_json().replace('"points"', '"Points"'))
    Path("r.yml").write_text(f"# saved on Windows\r\n{clean.model_dump_json()}\r\n")
    assert read_rubrics(("r.JSON", "r.yml")) == [clean]


def test_a_rubric_that_does_not_add_up_is_refused_with_its_sum():
    Path("r.toml").write_text(RUBRIC.replace("0.5", "0.4"))
    with pytest.raises(UsageError, match=r"r\.toml: .* add up to 0\.9, not 1"):
        read_rubrics(("r.toml",))


@pytest.mark.parametrize(
    ("system", "memory_gib", "obtainable", "name", "reason"),
    [
        ("Darwin", 64, "Qwen", "Qwen/Qwen3.5-9B", "the largest"),
        ("Darwin", 16, "Qwen", "Qwen/Qwen3.5-2B", "the largest"),
        ("Linux", 256, "Qwen", "Qwen/Qwen3.5-2B", "the largest"),
        ("Linux", 256, "0.8B", "Qwen/Qwen3.5-0.8B", "the largest"),
        ("Linux", 256, "none", TINY_MODEL, "no Qwen3.5 can be downloaded"),
        ("Linux", 4, "Qwen", TINY_MODEL, "no Qwen3.5 fits"),
    ],
)
def test_the_default_model_is_the_largest_that_can_be_had_and_run(
    monkeypatch, system, memory_gib, obtainable, name, reason
):
    monkeypatch.setattr(machine, "can_use_gpu", lambda: False)
    monkeypatch.setattr(machine, "memory_gib", lambda: memory_gib)
    monkeypatch.setattr(machine, "is_obtainable", lambda name: obtainable in name)
    monkeypatch.setattr(machine.platform, "system", lambda: system)
    monkeypatch.setattr(machine.platform, "machine", lambda: "arm64")
    settings = load_settings(may_download=True)
    assert settings.model("captioner").name == name
    assert reason in settings.default_model
