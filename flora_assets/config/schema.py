"""flora.toml as types. docs/settings.md is generated from the descriptions here."""

from typing import Annotated, Any, Literal, Self, TypeAlias, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from flora_assets.notices import TINY_MODEL

LabelName: TypeAlias = Literal["segments", "captions", "outcome", "dense", "rubric"]
RoleName: TypeAlias = Literal["segmenter", "captioner", "rewarder"]
CameraRole: TypeAlias = Literal["main", "left_wrist", "right_wrist", "wrist", "side", "ignore"]
LABELS: tuple[LabelName, ...] = get_args(LabelName)
ROLES: tuple[RoleName, ...] = get_args(RoleName)
ROLE_OF: dict[LabelName, RoleName] = {
    "segments": "segmenter",
    "captions": "captioner",
    "outcome": "rewarder",
    "dense": "rewarder",
    "rubric": "rewarder",
}

_SHAPING = {"name", "revision", "transport", "constrain", "max_frames", "max_pixels"}

ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


def _base_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.username or parts.password or parts.query:
        raise ValueError("a URL is stored in the lake, so it may hold no key: use api_key_env")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected a base URL such as http://localhost:8000/v1")
    return parts.geturl().rstrip("/")


Url: TypeAlias = Annotated[str, AfterValidator(_base_url)]
Pixels: TypeAlias = Annotated[int, Field(ge=4096, le=2**24)]
Frames: TypeAlias = Annotated[int, Field(ge=2, le=2048, multiple_of=2)]
Hertz: TypeAlias = Annotated[float, Field(ge=0.1, le=60)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _keys_in_any_case(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        folded = {str(key).strip().lower().replace("-", "_"): value for key, value in data.items()}
        if len(folded) < len(data):
            raise ValueError("a key is given twice, in different letter case")
        return folded


class Model(Section):
    name: str = Field("", max_length=1000)
    """The name the server knows; for the local back end, a Hugging Face name or a folder."""
    revision: str = ""
    """The weights' revision. Change it when the weights change under one name."""
    url: Annotated[tuple[Url, ...], ONE_OR_MANY] = ()
    """One or several OpenAI-style base URLs, ending in `/v1`."""
    backend: Annotated[Literal["auto", "server", "local"], ANY_CASE] = "auto"
    """`auto` is `server` when there is a URL, and `local` when there is none."""
    api_key_env: str = Field("FLORA_API_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the server's key."""
    transport: Annotated[Literal["video", "images"], ANY_CASE] = "video"
    """Frames travel as one video a block, or as images with their times in text."""
    constrain: bool = True
    """Hold answers to their format with a JSON schema or regular expression."""
    max_frames: Frames | None = None
    """Thin every request to about this many frames."""
    max_pixels: Pixels | None = None
    """Cap every frame at this many pixels."""
    attempts: int = Field(3, ge=1, le=10)
    """Tries for an answer that parses, at a rising temperature."""
    in_flight: int = Field(32, ge=1, le=4096)
    """Requests at the server at once."""
    timeout_s: float = Field(600, gt=0)
    """How long one request may take."""
    patience_s: float = Field(60, ge=0)
    """How long to retry while the server answers nothing, before the run stops."""
    input_price: float | None = Field(None, ge=0)
    """Of a million prompt tokens, in any one currency."""
    output_price: float | None = Field(None, ge=0)
    """Of a million answer tokens."""

    @property
    def is_local(self) -> bool:
        return self.backend == "local" or (self.backend == "auto" and not self.url)

    @property
    def is_tiny(self) -> bool:
        return self.name == TINY_MODEL

    def identity(self) -> dict[str, Any]:
        """What shapes an answer, as opposed to where and how fast it is asked for."""
        return self.model_dump(include=_SHAPING, exclude_defaults=True)

    def reached_as(self, other: "Model") -> Self:
        """Answering as this model does, at the other's address and price if it has this name."""
        same = other.name == self.name and (other.url or not self.url)
        return self.model_copy(update=other.model_dump(exclude=_SHAPING)) if same else self

    def cost(self, prompt_tokens: float, completion_tokens: float) -> float | None:
        if self.input_price is None and self.output_price is None:
            return None
        prompt = prompt_tokens * (self.input_price or 0)
        return (prompt + completion_tokens * (self.output_price or 0)) / 1e6


class Models(Model):
    """Keys here hold for all three roles; a role's own table overrides them."""

    segmenter: Model = Model()
    captioner: Model = Model()
    rewarder: Model = Model()


class LabelOptions(Section):
    prompt: str | None = None
    """A Jinja file to use in place of the shipped prompt."""
    max_tokens: int = Field(512, ge=8, le=65536)
    """The longest answer."""


class SegmentOptions(LabelOptions):
    max_tokens: int = Field(1024, ge=64, le=65536)
    """The longest answer."""
    profile: Annotated[Literal["standard", "long"], ANY_CASE] = "standard"
    """`standard` is a 12 s core between 2 s guards; `long` is 24 s between 4 s."""
    core_s: int | None = Field(None, ge=2, le=120)
    """Overrides the profile's core."""
    guard_s: int | None = Field(None, ge=1, le=60)
    """Overrides the profile's guard."""
    tick_s: float = Field(0.05, ge=0.01, le=1)
    """The unit of the model's answers."""
    hz: Hertz = 4
    """Frames a second."""
    pixels: Pixels = 40_000
    """Pixels a frame, from one camera."""
    mosaic_pixels: Pixels = 160_000
    """Pixels a frame, from several."""
    refine: bool = True
    """Ask one more window at each uncertain seam."""
    seam_tolerance_s: float = Field(0.5, gt=0)
    """Two windows agree on an endpoint within this."""

    @property
    def core_and_guard_s(self) -> tuple[int, int]:
        core, guard = (24, 4) if self.profile == "long" else (12, 2)
        return self.core_s or core, self.guard_s or guard

    @model_validator(mode="after")
    def _only_neighbours_overlap(self) -> Self:
        core, guard = self.core_and_guard_s
        if 2 * guard > core:
            raise ValueError("guard_s may be at most half of core_s")
        return self


class CaptionOptions(LabelOptions):
    hz: Hertz = 8
    """Frames a second, within the counts below."""
    target_frames: tuple[Frames, Frames] = (8, 40)
    """The fewest and most frames of the action."""
    context_frames: tuple[Frames, Frames] = (4, 12)
    """The fewest and most frames of each neighbour."""
    context_s: float | None = Field(None, gt=0)
    """Show only this much of each neighbour. Benchmarks use 2."""
    pixels: Pixels = 262_144
    """Pixels a frame, from one camera."""
    mosaic_pixels: Pixels = 524_288
    """Pixels a frame, from several."""

    @model_validator(mode="after")
    def _ranges_are_ordered(self) -> Self:
        if any(fewest > most for fewest, most in (self.target_frames, self.context_frames)):
            raise ValueError("target_frames and context_frames are [fewest, most]")
        return self


class OutcomeOptions(LabelOptions):
    max_tokens: int = Field(12, ge=8, le=65536)
    """The longest answer without a rationale."""
    rationale: bool = False
    """Ask for a reason before the score."""
    rationale_max_tokens: int = Field(160, ge=32, le=65536)
    """The longest answer with a rationale."""
    frames: Frames = 64
    """The most frames."""
    hz: Hertz = 10
    """The most frames a second."""
    view_pixels: Pixels = 100_000
    """Pixels a camera."""


class DenseOptions(LabelOptions):
    max_tokens: int = Field(640, ge=64, le=65536)
    """The longest answer."""
    hz: Hertz = 4
    """Frames a second. A label covers two frames."""
    groups: int = Field(32, ge=2, le=64)
    """Labels a window."""
    lead_groups: int = Field(4, ge=0)
    """Labels before a window's anchor."""
    kept_groups: int = Field(24, ge=1)
    """Labels kept from every window but the last. Anchors are kept less lead groups apart."""
    view_pixels: Pixels = 100_000
    """Pixels a camera."""

    @model_validator(mode="after")
    def _windows_advance(self) -> Self:
        if not self.lead_groups < self.kept_groups <= self.groups:
            raise ValueError("expected lead_groups < kept_groups <= groups")
        return self


class RubricOptions(LabelOptions):
    max_tokens: int = Field(8192, ge=32, le=65536)
    """The longest answer, thinking included."""
    thinking: bool = True
    """Let the model think before it answers."""
    samples: int = Field(1, ge=1, le=32)
    """Answers to take the medoid of. One is greedy."""
    temperature: float = Field(1, gt=0, le=2)
    """For several samples."""
    hz: Hertz = 2
    """Frames a second."""
    frames: Frames = 166
    """The most frames a camera."""
    min_pixels: Pixels = 65_536
    """Smaller cameras are scaled up to this."""
    pixels: Pixels = 131_072
    """Pixels a frame."""


class Source(Section):
    path: str = Field(min_length=1)
    """A folder, file or URL."""
    name: str | None = Field(None, pattern=r"^[^/]+$", max_length=200)
    """The dataset's name. By default, the last part of the path."""
    format: Annotated[
        Literal["auto", "lerobot", "rlds", "list", "videos", "mcap", "hdf5"], ANY_CASE
    ] = "auto"
    """`auto`: the first of `lerobot`, `rlds`, `list`, `videos`, `mcap` and `hdf5` that fits."""
    task: str | None = None
    """The instruction for episodes that have none."""
    embodiment: str | None = None
    """The robot, where the source does not name it."""
    cameras: dict[str, Annotated[CameraRole, ANY_CASE]] = {}
    """Roles by camera name, in place of the inferred ones."""
    episode_is: Annotated[Literal["auto", "video", "folder"], ANY_CASE] = "auto"
    """In a folder of videos: each video, or each folder of cameras."""
    fps: float | None = Field(None, ge=0.1, le=1000)
    """The frame rate of RLDS and HDF5 files, which store no times."""
    bgr: bool | None = None
    """An HDF5 file's red and blue are swapped. By default, only in ALOHA's compressed files."""


class Batches(Section):
    max_episodes: int = Field(500, ge=1)
    """The most episodes in a batch."""
    max_hours: float = Field(10, gt=0)
    """The most video in a batch. A longer episode is a batch of its own."""


class Watch(Section):
    enabled: bool = True
    """Let the Dagster daemon label new episodes and finish interrupted work."""
    every_s: float = Field(30, ge=0)
    """How often the sources are listed, in steps of 10 s."""
    settle_s: float = Field(60, ge=0)
    """How long an episode's files must have been left alone."""
    max_wait_s: float = Field(300, ge=0)
    """How long a settled episode waits for its batch to fill."""
    relabel_stale: bool = False
    """Relabel by itself when a model, prompt or setting here changes. That costs money."""


class Spending(Section):
    max_cost: float | None = Field(None, gt=0)
    """The most that one `flora label`, or one run launched by Dagster, may spend."""
    max_daily_cost: float | None = Field(None, gt=0)
    """The most that all runs on the lake may spend in a UTC day."""


class Settings(Section):
    preset: Annotated[Literal["auto", "qwen", "nvidia-flora", "tiny"], ANY_CASE] = "auto"
    """`auto` is `qwen` with a server, a named model or a GPU, and `tiny` otherwise."""
    labels: Annotated[tuple[Annotated[LabelName, ANY_CASE], ...], ONE_OR_MANY] = Field(
        LABELS, min_length=1
    )
    """The labels to write."""
    rubrics: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    """Rubric files."""
    sources: tuple[Source, ...] = ()
    models: Models = Models()
    segments: SegmentOptions = SegmentOptions()
    captions: CaptionOptions = CaptionOptions()
    outcome: OutcomeOptions = OutcomeOptions()
    dense: DenseOptions = DenseOptions()
    rubric: RubricOptions = RubricOptions()
    batches: Batches = Batches()
    watch: Watch = Watch()
    spending: Spending = Spending()

    def model(self, role: RoleName) -> Model:
        model: Model = getattr(self.models, role)
        return model
