"""The files that tell GR00T and openpi how to read a training set. Neither reads `mixture.json`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from flora_assets.export.trainset.plan import PlannedDataset
from flora_assets.export.trainset.rows import ACTION
from flora_assets.lake.table import Row
from flora_assets.video.roles import assign_roles

USUAL_HORIZON = 50
"""That of openpi, and the longest of GR00T's."""
_OPENPI_CAMERAS = "base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"
_TEMPLATES = Environment(
    loader=PackageLoader(__package__, ""),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def write_configs(
    planned: Sequence[PlannedDataset], mixture: Sequence[Row], horizon: int, out: Path
) -> None:
    """Write `gr00t.yaml` and `openpi_config.py` for the train split."""
    training = [each for each in planned if each.split == "train"]
    rows = [row for row in mixture if row["split"] == "train"]
    datasets = [
        {
            "dataset_paths": [row["path"]],
            "embodiment_tag": tag,
            "mix_ratio": round(row["weight"], 6),
        }
        for row, tag in zip(rows, _tags(training), strict=True)
    ]
    (out / "gr00t.yaml").write_text(yaml.safe_dump({"data": {"datasets": datasets}}))
    with_actions = [
        {"name": each.name, "channels": shape[0] if shape else 1, "images": _images(each)}
        for each in training
        for name, _, shape, _ in each.signature.columns
        if name == ACTION
    ]
    horizon = horizon if horizon > 1 else USUAL_HORIZON
    config = _TEMPLATES.get_template("openpi.jinja").render(datasets=with_actions, horizon=horizon)
    (out / "openpi_config.py").write_text(config)


def _tags(datasets: Sequence[PlannedDataset]) -> Iterator[str]:
    """GR00T pools the statistics of one tag, so datasets share one only if they are alike."""
    kinds: list[PlannedDataset] = []
    for dataset in datasets:
        place = next((n for n, each in enumerate(kinds) if _are_alike(each, dataset)), len(kinds))
        if place == len(kinds):
            kinds.append(dataset)
        yield f"new_embodiment_{place + 1}" if place else "new_embodiment"


def _are_alike(a: PlannedDataset, b: PlannedDataset) -> bool:
    if (a.signature.robot, a.signature.columns) != (b.signature.robot, b.signature.columns):
        return False
    return not (a.units and b.units and any(a.units.differences(b.units)))


def _images(dataset: PlannedDataset) -> dict[str, str]:
    main, *others = roles = assign_roles([name for name, *_ in dataset.signature.cameras], {})
    images = {_OPENPI_CAMERAS[0]: main}
    for name in sorted(others, key=lambda name: roles[name] == "side"):
        places = _OPENPI_CAMERAS[:0:-1] if roles[name] == "right_wrist" else _OPENPI_CAMERAS[1:]
        images |= dict.fromkeys([p for p in places if p not in images][:1], name)
    return images
