"""`flora clean`: the scan, the recipe `clean` and the export, in one call."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from flora_assets.api.scan import scan
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.opening import open_lake
from flora_assets.catalog.views import connect
from flora_assets.config.recipe import SHIPPED, read_recipes
from flora_assets.config.schema import Settings, Source
from flora_assets.core.progress import Progress
from flora_assets.core.storage import is_within
from flora_assets.core.text import count, natural_order
from flora_assets.curation.explanation import explain
from flora_assets.curation.manifests import publish
from flora_assets.errors import FloraError, InfeasibleError, UsageError
from flora_assets.export.contact_page import PAGE, Shown, write_page
from flora_assets.export.formats import require_outside, require_sources, working_folder
from flora_assets.export.job import ExportJob, gather
from flora_assets.export.trainset.trainers import write_configs
from flora_assets.export.trainset.writer import write_datasets
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.pipeline.plan import LabelOptions

_RECORD = "flora-clean.json"
"""In the output: the datasets and the videos that it was made from, and the files that it has."""
_EDITED_BY_HAND = ("README.md", "modality.json", "gr00t.yaml", "openpi_config.py")
_EPISODES = """
    SELECT episode_id, dataset, revision, task, fps, episodes.error, active_start_s, reasons,
           coalesce(faults, []) AS faults, [g.reason FOR g IN gaps IF g.reason NOT NULL] AS gaps,
           episode_id IN (SELECT episode_id FROM holds WHERE asset IN ('episodes', 'motion'))
               AS held
    FROM episodes
    LEFT JOIN scans USING (episode_id)
    LEFT JOIN (SELECT episode_id, gaps FROM motion) USING (episode_id)
    WHERE dataset IN (SELECT unnest($datasets))
"""


@dataclass(frozen=True)
class CleanResult:
    """What `clean` wrote, and what it left out."""

    datasets: list[Row]
    """The path, episodes and frames of each LeRobot dataset. Robots that differ get one each."""
    left_out: list[Row]
    """Each has episode_id and why."""
    cut: list[Row]
    """Likewise, the episodes that lost more than an idle start."""
    flagged: list[Row]
    """Likewise, the episodes that were written although the scan found something else."""
    idle_s: float
    page: Path
    notes: list[str]
    source_errors: list[str]
    ok: bool
    """Whether everything could be read. If not, the command exits with 3."""


def clean(
    location: str,
    sources: Sequence[Source],
    settings: Settings,
    out: Path,
    layout: str,
    progress: Progress,
) -> CleanResult:
    """Write the sources' sound episodes to `out`, after any that an earlier call wrote there."""
    for source in sources:
        require_outside(out, source.path)
    with working_folder(out.resolve()) as scratch:
        earlier = _read_record(out, layout)
        scanned = scan(location, sources, settings, LabelOptions(), progress, top=0)
        lake = open_lake(location, to_write=True)
        paths = {name: each.source.path for name, each in load_datasets(lake).items()}
        found = [row["dataset"] for row in scanned.datasets]
        in_order = (name for s in sources for name in found if is_within(paths[name], s.path))
        names = list(dict.fromkeys([*earlier["datasets"], *in_order, *found]))
        rows = connect(lake).sql(_EPISODES, params={"datasets": names or [""]}).pl().to_dicts()
        episodes = {row["episode_id"]: row for row in _in_order(rows, names, earlier, out)}
        job = _job(lake, names, episodes)
        job = replace(job, layout=layout, progress=progress, with_rewards=False)
        require_sources(job, out)
        written = write_datasets(job, folder := scratch / "export")
        shown = {
            id_: Shown(id_, row["task"], row["reasons"] or []) for id_, row in episodes.items()
        }
        for dataset in written:
            for index, piece in enumerate(dataset.written):
                name = f"{dataset.planned.name} {index}" if written[1:] else str(index)
                shown[piece.episode_id].pieces[name] = piece.rows
        for each in (each for each in shown.values() if not each.pieces):
            each.reasons = [_why_left_out(episodes[each.episode_id], job)]
        # One dataset is the folder itself, which is what trainers are pointed at.
        folder = folder if written[1:] else written[0].root
        if layout == "v2" and not written[1:]:
            planned, entry = written[0].planned, {"path": ".", "split": "train", "weight": 1}
            write_configs([planned], [entry], 1, folder)
        write_page(lake, list(shown.values()), folder)
        videos = {episodes[id_]["revision"]: id_ for id_, each in shown.items() if each.pieces}
        record = {"layout": layout, "datasets": names, "videos": videos}
        notes = _move_in(folder, out, earlier, record)
    if written[1:] and "meta/info.json" in earlier["files"]:
        notes.append(f"The sources now differ, so the earlier episodes moved to a folder in {out}.")
    kept = [episodes[id_] for id_, each in shown.items() if each.pieces]
    roots = [out / each.planned.name for each in written] if written[1:] else [out]
    return CleanResult(
        datasets=[
            {"path": str(path), "episodes": each.episodes, "frames": each.frames}
            for path, each in zip(roots, written, strict=True)
        ],
        left_out=[{"episode_id": i, "why": s.reasons[0]} for i, s in shown.items() if not s.pieces],
        cut=[
            {"episode_id": e["episode_id"], "why": "; ".join(e["gaps"][:3]) or "a value is missing"}
            for e in kept
            if e["gaps"] or len(shown[e["episode_id"]].pieces) > 1
        ],
        flagged=[
            {"episode_id": e["episode_id"], "why": "; ".join(others)}
            for e in kept
            if (others := [r for r in e["reasons"] or () if _needs_a_look(r, e["gaps"])])
        ],
        idle_s=sum(row["active_start_s"] or 0 for row in kept),
        page=out / PAGE,
        notes=scanned.notes + [n for n in job.notices if not n.startswith("Cut ")] + notes,
        source_errors=scanned.source_errors,
        ok=scanned.ok,
    )


def _needs_a_look(reason: str, gaps: list[str]) -> bool:
    is_cut_off = reason.startswith("idle for") and reason.endswith("at the start")
    return not (is_cut_off or reason in gaps or reason.startswith("values are missing"))


def _read_record(out: Path, layout: str) -> Row:
    if not (out / _RECORD).is_file():
        if out.exists() and (out.is_file() or any(out.iterdir())):
            raise UsageError(f"{out} is not an output of `flora clean`: pass another --out.")
        return {"datasets": [], "videos": {}, "files": {}}
    try:
        record = dict(json.loads((out / _RECORD).read_text()))
    except ValueError as error:
        raise UsageError(f"{out / _RECORD} is damaged: pass another --out.") from error
    if record["layout"] != layout:
        raise UsageError(f"{out} has another layout: pass --layout {record['layout']}.")
    return record


def _in_order(rows: list[Row], datasets: list[str], earlier: Row, out: Path) -> list[Row]:
    """Put new takes last. The set is written anew, so each earlier one must still be there."""
    places = {revision: place for place, revision in enumerate(earlier["videos"])}
    if gone := places.keys() - {row["revision"] for row in rows}:
        raise FloraError(
            f"{out} has {count(len(gone), 'episode')} that this lake does not have now, such as "
            f"{earlier['videos'][min(gone)]}. If it is there, name its source too. To do without "
            f"it, delete the folder {out} or pass another --out."
        )

    def place(row: Row) -> tuple[object, ...]:
        own = datasets.index(row["dataset"]), natural_order(row["episode_id"])
        return places.get(row["revision"], len(places)), *own

    return sorted(rows, key=place)


def _job(lake: Lake, datasets: list[str], episodes: dict[str, Row]) -> ExportJob:
    (recipe,) = read_recipes([str(SHIPPED["clean"])])
    names = ", ".join("'" + name.replace("'", "''") + "'" for name in datasets or [""])
    where = f"dataset IN ({names}) AND {recipe.where}"
    try:
        manifest = publish(lake, recipe.model_copy(update={"where": where, "allow_tiny": True}))
    except InfeasibleError as error:
        reasons = defaultdict(list)
        for id_, row in episodes.items():
            reasons[_found_by_scan(row) or str(error)].append(id_)
        listed = [f"{ids[0]} and any like it: {why}" for why, ids in reasons.items()]
        raise FloraError("\n".join(["No episode can be trained on.", *listed[:10]])) from None
    places = {id_: place for place, id_ in enumerate(episodes)}
    return gather(lake.uri, manifest.title, None).in_order(places.__getitem__)


def _found_by_scan(episode: Row) -> str:
    reasons = episode["reasons"] if episode["held"] else episode["faults"]
    return str(episode["error"] or "; ".join(reasons or ()))


def _why_left_out(episode: Row, job: ExportJob) -> str:
    assert job.manifest
    if reason := _found_by_scan(episode):
        return reason
    if episode["episode_id"] in job.clips["episode_id"]:
        return "; ".join(["too little of it is whole", *episode["gaps"][:3]])
    return "; ".join(
        dict.fromkeys(c["reason"] for c in explain(job.manifest, episode["episode_id"]))
    )


def _move_in(folder: Path, out: Path, earlier: Row, record: Row) -> list[str]:
    """Replace what an earlier call wrote and nobody has edited, and say which edits were kept."""
    files = (path for path in folder.rglob("*") if path.is_file())
    new = {path.relative_to(folder).as_posix(): _digest(path) for path in files}
    old = {name: digest for name, digest in earlier["files"].items() if (out / name).is_file()}
    theirs = {
        name
        for name in {*old, *new}
        if (own := _digest(out / name)) and own not in (old.get(name), new.get(name))
    }
    out.mkdir(exist_ok=True)
    (out / _RECORD).write_text(json.dumps(record | {"files": new | old}))
    # No half set loads, since its `info.json` goes first and comes last.
    for name in sorted(old.keys() - theirs, key=lambda name: not name.endswith("/info.json")):
        (out / name).unlink()
        with suppress(OSError):  # It removes the folders that are now empty.
            os.removedirs((out / name).parent)
    for name in sorted(new.keys() - theirs, key=lambda name: name.endswith("/info.json")):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).rename(out / name)
    (out / _RECORD).write_text(json.dumps(record | {"files": new}))
    return [f"Kept your own {out / name}." for name in sorted(theirs)]


def _digest(path: Path) -> str | None:
    is_wanted = path.name in _EDITED_BY_HAND and path.is_file()
    return hashlib.sha256(path.read_bytes()).hexdigest() if is_wanted else None
