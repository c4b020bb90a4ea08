"""flora.toml as types. docs/settings.md is generated from the descriptions here."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from flora_assets.config.checks import CheckSettings
from flora_assets.config.examples import Examples, Steps
from flora_assets.config.gripper import Gripper
from flora_assets.config.questions import UserQuestion
from flora_assets.config.section import ANY_CASE, ONE_OR_MANY, Frames, Pixels, Section
from flora_assets.config.training import Grpo, Sft
from flora_assets.core.limits import MAX_QUESTIONS, MAX_TASK_CHARACTERS
from flora_assets.core.notices import TINY_MODEL

RoleName: TypeAlias = Literal["segmenter", "captioner", "rewarder"]
CameraRole: TypeAlias = Literal["main", "left_wrist", "right_wrist", "wrist", "side", "ignore"]
Flip: TypeAlias = Annotated[Literal["vertical", "horizontal", "none"], ANY_CASE]
Degrees: TypeAlias = Literal[-90, 0, 90, 180, 270]
OptionalField: TypeAlias = Literal["temperature", "seed", "n", "logprobs"]
ROLES: tuple[RoleName, ...] = get_args(RoleName)

UNHASHED_MODEL_SETTINGS: dict[str, Any] = {
    "name": "",
    "revision": "",
    "base": None,
    "api": "vllm",
    "omit": [],
    "transport": "video",
    "constrain": True,
    "max_frames": None,
    "max_pixels": None,
    "reasoning_effort": None,
    "extra_body": {},
}
"""The model settings that shape an answer, each with the one value that hashes leave out.

Never change a value here. They are apart from the defaults so that a default can change.
"""
_SHAPING = set(UNHASHED_MODEL_SETTINGS)


def _base_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.username or parts.password or parts.query:
        raise ValueError("a URL is stored in the lake, so it may hold no key: use api_key_env")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected a base URL such as http://localhost:8000/v1")
    return parts.geturl().rstrip("/")


HeaderName: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
Url: TypeAlias = Annotated[str, AfterValidator(_base_url)]


class Model(Section):
    """One role's model: what it is, where it is served, and what it costs."""

    name: str = Field("", max_length=1000)
    """The name the server knows; for the other backends, a Hugging Face name or a folder."""
    revision: str = ""
    """The weights' revision. Change it when the weights change under one name."""
    base: str | None = None
    """Where `name` is a LoRA adapter on the Hub: the model that it adapts."""
    url: Annotated[tuple[Url, ...], ONE_OR_MANY] = ()
    """One or several OpenAI-style base URLs, ending in `/v1`."""
    backend: Annotated[Literal["auto", "server", "vllm", "local"], ANY_CASE] = "auto"
    """`auto` is `server` with a URL, else `vllm` with a GPU and vLLM, else `local`."""
    api_key_env: str = Field("FLORA_API_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the server's key."""
    api: Annotated[str, ANY_CASE] = "vllm"
    """The [kind of server](models.md). If it is not set, Flora finds it out."""
    omit: Annotated[tuple[Annotated[OptionalField, ANY_CASE], ...], ONE_OR_MANY] = ()
    """Fields never to send: `temperature`, `seed`, `n` or `logprobs`."""
    transport: Annotated[Literal["video", "images"], ANY_CASE] = "video"
    """Frames travel as one video a block, or as images with their times in text."""
    constrain: bool = True
    """Constrain answers to their format with a JSON schema or regular expression."""
    max_frames: Frames | None = None
    """Send at most about this many frames in one request."""
    max_pixels: Pixels | None = None
    """Cap every frame at this many pixels."""
    reasoning_effort: Annotated[str | None, ANY_CASE] = None
    """Such as `minimal` or `high`. By default `low`, where the server takes that."""
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """More fields for every request. They replace Flora's own, and are stored in the lake."""
    headers: dict[HeaderName, str] = Field(default_factory=dict, repr=False)
    """More HTTP headers. `$NAME` stands for an environment variable. They are never stored."""
    service_tier: Annotated[str | None, ANY_CASE] = None
    """Such as `flex`, for which OpenAI answers more slowly at half the price."""
    shipped_prompts: bool = False
    """Send Flora's own prompts even to NVIDIA's checkpoints, which were trained on others."""
    attempts: int = Field(3, ge=1, le=10)
    """How often to ask for an answer that parses, at a rising temperature."""
    in_flight: int | None = Field(None, ge=1, le=4096)
    """Requests at the server at once. By default, as many as keep it busy."""
    timeout_s: float = Field(600, gt=0)
    """How long one request may take."""
    patience_s: float = Field(60, ge=0)
    """How long to retry while the server answers nothing, before the run stops."""
    preflight: bool = True
    """Find out what the server takes before the first call, as `flora doctor` does."""
    gpus: int = Field(1, ge=1, le=64)
    """For the `vllm` backend: the tensor parallelism, and the GPUs of the op's pod."""
    vllm_args: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    """More flags for `vllm serve`. They override Flora's own."""
    startup_s: float = Field(1800, gt=0)
    """How long `vllm serve` may take to be ready, downloading the weights included."""
    input_price: float | None = Field(None, ge=0)
    """The price of a million prompt tokens. By default, the list price in US dollars."""
    output_price: float | None = Field(None, ge=0)
    """The price of a million answer tokens."""

    def __hash__(self) -> int:
        return hash((self.name, self.url))  # Some of the other fields are dictionaries.

    @field_validator("extra_body")
    @classmethod
    def _leaves_the_question_alone(cls, fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if reserved := {"model", "messages", "stream"} & set(fields):
            raise ValueError(f"Flora sets {min(reserved)} itself")
        return fields

    @property
    def is_local(self) -> bool:
        """Whether it runs in this process."""
        return self.backend == "local" or (self.backend == "auto" and not self.url)

    @property
    def is_tiny(self) -> bool:
        """Whether it is the tiny model, whose labels only prove the installation."""
        return self.name == TINY_MODEL

    def adapter(self) -> dict[str, Any]:
        """Return PEFT's settings if `name` is the folder of a LoRA adapter."""
        path = Path(self.name, "adapter_config.json")
        return dict(json.loads(path.read_text())) if path.is_file() else {}

    def identity(self) -> dict[str, Any]:
        """Return the settings that shape an answer, which its URL and prices do not."""
        values = self.model_dump(mode="json", include=_SHAPING)
        return {
            key: value for key, value in values.items() if value != UNHASHED_MODEL_SETTINGS[key]
        }

    def reached_as(self, other: "Model") -> Self:
        """Return this model with the other's URL, limits and prices, if both have the same name."""
        same = other.name == self.name and (other.url or not self.url)
        return self.model_copy(update=other.model_dump(exclude=_SHAPING)) if same else self

    def cost(self, prompt_tokens: float, completion_tokens: float) -> float | None:
        """Return what these tokens cost at its configured prices, or None if it has none."""
        if self.input_price is None and self.output_price is None:
            return None
        prompt = prompt_tokens * (self.input_price or 0)
        return (prompt + completion_tokens * (self.output_price or 0)) / 1e6


class Models(Model):
    """Keys here apply to all three roles; a role's own table overrides them."""

    segmenter: Model = Model()
    captioner: Model = Model()
    rewarder: Model = Model()
    judge: Model = Model()
    """Grades captions in `flora eval`. What is not set here is as for the captioner."""


class Source(Section):
    """A dataset, or a folder of datasets, and how to read it."""

    path: str = Field(min_length=1)
    """A folder, file or URL."""
    name: str | None = Field(None, pattern=r"^[^/]+$", max_length=200)
    """The dataset's name. By default, the last part of the path."""
    format: Annotated[str, ANY_CASE] = "auto"
    """One of the [formats](sources.md). `auto` takes the first that fits."""
    task: str | None = None
    """The instruction for episodes that have none."""
    embodiment: str | None = None
    """The robot, where the source does not name it."""
    cameras: dict[str, Annotated[CameraRole, ANY_CASE]] = Field(default_factory=dict)
    """Roles by camera name, in place of the inferred ones."""
    episode_is: Annotated[Literal["auto", "video", "folder"], ANY_CASE] = "auto"
    """In a folder of videos: each video, or each folder of cameras."""
    fps: float | None = Field(None, ge=0.1, le=1000)
    """The frame rate of RLDS and HDF5 files, which store no times."""
    glossary: str | None = Field(None, max_length=MAX_TASK_CHARACTERS)
    """For the captioner: the scene, and your names for its objects. Text, a list or a table."""
    steps: Steps = None
    """[Your names for the task's steps](examples.md#your-own-steps): a list, or one by task."""
    grippers: tuple[Gripper, ...] | None = None
    """Where the [grippers](scan.md#grippers) are in its signals. By default, Flora finds them."""
    bgr: bool | dict[str, bool] | None = None
    """Swap red and blue, for all cameras or by camera. By default, where known to be needed."""
    flip: Flip | dict[str, Flip] | None = None
    """Mirror the picture: `vertical`, `horizontal` or `none`, for all cameras or by camera."""
    rotate: Degrees | dict[str, Degrees] | None = None
    """Then turn it clockwise by 90, 180 or 270 degrees, for all cameras or by camera."""
    images: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    """Where the frames are in an [HDF5 file](sources.md#hdf5) of another layout."""

    @field_validator("glossary", mode="before")
    @classmethod
    def _as_lines(cls, glossary: object) -> object:
        if isinstance(glossary, dict):
            glossary = [f"{name}: {meaning}" for name, meaning in glossary.items()]
        return "\n".join(map(str, glossary)) if isinstance(glossary, list) else glossary


class Batches(Section):
    """How large a batch may be."""

    max_episodes: int | None = Field(None, ge=1)
    """The most episodes in a batch. By default 500, growing to 5,000 with the backlog."""
    max_hours: float | None = Field(None, gt=0)
    """The most video in a batch, unless one episode is longer. By default 10, growing to 100."""


class Watch(Section):
    """How the daemon looks for new episodes."""

    enabled: bool = True
    """Let the Dagster daemon label new episodes and finish interrupted work."""
    every_s: float = Field(30, ge=0)
    """How often the sources are listed, in steps of 10 s."""
    settle_s: float = Field(60, ge=0)
    """How long an episode's files must have been left alone."""
    max_wait_s: float = Field(300, ge=0)
    """How long a settled episode waits for its batch to fill."""
    curate_every_s: float = Field(600, ge=0)
    """The least time between two refreshes of the coverage and the manifests."""
    relabel_stale: bool = False
    """Relabel by itself when a model, prompt or setting here changes. That costs money."""
    max_quiet_s: float = Field(86_400, gt=0)
    """The check `freshness` fails if a source has had no new episode for this long."""
    max_backlog_s: float = Field(21_600, gt=0)
    """It also fails if a batch that arrived this long ago is not labeled yet."""


class Spending(Section):
    """Limits on what runs may spend."""

    max_cost: float | None = Field(None, gt=0)
    """The most that one `flora label`, or one run launched by Dagster, may spend."""
    max_daily_cost: float | None = Field(None, gt=0)
    """The most that all runs on the lake may spend in a UTC day."""


class Alerts(Section):
    """Where failures are posted."""

    webhook_env: str = Field("FLORA_WEBHOOK_URL", pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds a URL to post failed runs and checks to."""


class GpuPods(Section):
    """Where ops that start their own vLLM run on Kubernetes."""

    node_selector: dict[str, str] = Field(default_factory=dict)
    """The labels of the GPU nodes, for [an op that is a Kubernetes Job](deployment.md)."""
    tolerations: tuple[dict[str, str | int], ...] = ()
    """Tolerations for those nodes' taints, as Kubernetes writes them."""
    cpus_per_gpu: int = Field(16, ge=1)
    """Cores for decoding and for vLLM's own work."""
    memory_gib_per_gpu: int = Field(96, ge=1)
    """Memory for decoding and for vLLM's own work."""


class Settings(Section):
    """All of flora.toml but the labels' own tables, which `labels.settings` adds."""

    preset: Annotated[Literal["auto", "qwen", "nvidia-flora", "laptop", "tiny"], ANY_CASE] = "auto"
    """`auto` is `qwen` with a server or a named model, and else [suits the machine](models.md)."""
    labels: tuple[str, ...] = ()
    rubrics: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    """Rubric files."""
    questions: tuple[UserQuestion, ...] = Field((), max_length=MAX_QUESTIONS)
    """Your own [questions](questions.md)."""
    label_imported: bool = False
    """Also ask the models about labels that were [imported](imports.md)."""
    taxonomy: str | None = None
    """A file of skills, objects and failure modes, on top of the shipped ones."""
    recipes: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    """Recipe files, or shipped recipes' names, whose manifests are kept up to date."""
    delta_export: str | None = None
    """A folder or URL at which [plain Delta tables](lake.md#other-engines) are kept up to date."""
    sources: tuple[Source, ...] = ()
    models: Models = Models()
    examples: Examples = Examples()
    batches: Batches = Batches()
    watch: Watch = Watch()
    spending: Spending = Spending()
    checks: CheckSettings = CheckSettings()
    alerts: Alerts = Alerts()
    gpu_pods: GpuPods = GpuPods()
    sft: Sft = Sft()
    grpo: Grpo = Grpo()
    _default_model: str | None = None
    _as_in_file: "Settings | None" = None

    @property
    def as_in_file(self) -> "Settings | None":
        """The settings file by itself, if there is one."""
        return self._as_in_file

    @property
    def default_model(self) -> str | None:
        """If no model, server or preset was named: which model was chosen, and why."""
        return self._default_model

    @property
    def has_no_model(self) -> bool:
        """Whether none was named, and this machine can run none that is of any use."""
        return bool(self.default_model) and self.preset == "tiny"

    def without_models(self) -> Self:
        """Return these settings as if they named no model, and none could be run."""
        settings = self.model_copy(update={"preset": "tiny"})
        settings._default_model = "none is wanted"
        return settings

    def model(self, role: RoleName) -> Model:
        """Return a role's model."""
        model: Model = getattr(self.models, role)
        return model

    @field_validator("preset", mode="before")
    @classmethod
    def _is_not_hosted(cls, preset: object) -> object:
        if str(preset).strip().lower() == "hosted":
            raise ValueError(
                "hosted was removed. Leave it out: Flora finds out what a server takes. To keep "
                "the labels that it made, copy its settings from CHANGELOG.md."
            )
        return preset

    @model_validator(mode="after")
    def _questions_have_their_own_names(self) -> Self:
        names = [question.name for question in self.questions]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"questions: two are named {twice[0]}")
        return self
