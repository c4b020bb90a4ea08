"""The registered labels as a whole: their order, and their specs under the settings."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Any

from flora_assets.config.schema import ROLES, Model, Settings, Source
from flora_assets.errors import FloraError, UsageError
from flora_assets.inference.request import Request
from flora_assets.labels.base import Inputs, Label
from flora_assets.labels.examples.label import without_model
from flora_assets.labels.model_label import ModelLabel
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import LabelSpec
from flora_assets.signals.robot import Robot

AnyLabel = Label[Any]
AnyModelLabel = ModelLabel[Any, Any]


def with_inputs(names: Iterable[str]) -> list[str]:
    """Return these labels and all that they read, the scan's first and each after its inputs."""
    _check_definitions()
    ordered: dict[str, None] = {}

    def add(name: str) -> None:
        for needed in LABELS[name].reads:
            add(needed)
        ordered[name] = None

    for name in sorted(names, key=lambda n: (not LABELS[n].is_scan, list(LABELS).index(n))):
        add(name)
    return list(ordered)


def chosen_labels(settings: Settings) -> list[str]:
    """Return the labels to write. One without variants is left out, and so are its inputs."""
    named = (name for name, label in LABELS.items() if {name, label.part_of} & {*settings.labels})
    return [n for n in named if not LABELS[n].variant_column or LABELS[n].variants(settings)]


def scan_labels() -> list[str]:
    """Return the labels of the scan."""
    return [name for name, label in LABELS.items() if label.is_scan]


def label_specs(
    settings: Settings, source: Source | None = None, robot: Robot | None = None
) -> dict[str, LabelSpec]:
    """Return every label's spec by step, in an order that they can run in.

    A label with variants has a spec for each, and a base spec under its own name that never runs.
    """
    specs: dict[str, LabelSpec] = {}
    for name in with_inputs(LABELS):
        label = LABELS[name]
        options = label.read_options(settings)
        if source:
            own = label.source_options(options, source, robot or Robot())
            options = options.model_copy(update=own)
        values = options.model_dump(mode="json", exclude={"prompt"} if label.role else None)
        values = {k: v for k, v in values.items() if (k, v) not in label.unhashed_options.items()}
        maker = label.made_by(values)
        model = settings.model(maker.role) if maker.role else Model()
        base = LabelSpec(
            label=name,
            model=model.model_copy(update={"headers": {}}),  # They may hold keys.
            options=values,
            prompt=maker.read_prompt(options),
        )
        variants = map(base.with_variant, label.variants(settings))
        specs |= {spec.step: spec for spec in (base, *variants)}
    return specs


def require_suitable_prompt(spec: LabelSpec) -> None:
    """Raise if one of NVIDIA's checkpoints would get a prompt that it was not trained on.

    A grammar would keep its answers well-formed, so nothing else would show the damage.
    """
    is_nvidias = spec.role and spec.model.name.lower().startswith("nvidia/flora-")
    if is_nvidias and not spec.model.shipped_prompts:
        label = LABELS[spec.label].made_by(spec.options)
        if spec.prompt == label.read_prompt(make_label(spec).options):
            raise UsageError(
                f"{spec.model.name} was trained on NVIDIA's prompts, not Flora's. Name a file with "
                f"its prompt as prompt under [{spec.label}]. To go without, set shipped_prompts = "
                "true under [models]."
            )


def make_label(spec: LabelSpec, inputs: Inputs | None = None) -> AnyLabel:
    """Return the label that a spec describes."""
    label = LABELS[spec.label].made_by(spec.options)
    return (without_model(label) if spec.has_only_examples else label)(spec, inputs)


def example_requests(spec: LabelSpec, seconds: int = 12) -> list[Request]:
    """Return a spec's requests about a made-up episode. A computed label has none."""
    label = make_label(spec) if spec.is_runnable else None
    return label.example_requests(seconds) if isinstance(label, ModelLabel) else []


def _check_definitions() -> None:
    for name, label in LABELS.items():
        if problem := _problem_with(label):
            raise FloraError(f"The label {name} cannot be used: {problem}.")
    try:
        TopologicalSorter({name: label.reads for name, label in LABELS.items()}).prepare()
    except CycleError as error:
        raise FloraError(f"These labels read each other: {', '.join(error.args[1])}.") from None


def _problem_with(label: type[AnyLabel]) -> str | None:
    if unknown := [name for name in label.reads if name not in LABELS]:
        return f"it reads {unknown[0]}, and the labels are {', '.join(LABELS)}"
    if label.role not in (*ROLES, None):
        return f"its role must be one of {', '.join(ROLES)}"
    if label.per == "action" and "segments" not in label.reads:
        return 'per = "action" needs segments in `reads`'
    needed = {"action": ["segment_id"], "interval": ["start_s", "end_s"]}.get(label.per, [])
    if not set(needed) <= set(label.table.columns):
        return f'per = "{label.per}" needs {" and ".join(needed)} in its table'
    return None
