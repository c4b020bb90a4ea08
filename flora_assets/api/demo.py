"""Labeling the drawn demo dataset from five of its episodes, as far as a training set."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from flora_assets.api.imports import import_labels
from flora_assets.api.label import LabelResult, label
from flora_assets.api.mix import ManifestSummary, mix
from flora_assets.api.scan import ScanResult, scan
from flora_assets.api.settings import choose_sources
from flora_assets.catalog.opening import open_lake
from flora_assets.catalog.views import connect
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.demo.dataset import RECIPE
from flora_assets.demo.take import Take
from flora_assets.errors import InfeasibleError
from flora_assets.export.formats import export
from flora_assets.export.job import gather
from flora_assets.labels.examples.steps import Step, accuracy
from flora_assets.lake.table import Row
from flora_assets.pipeline.plan import LabelOptions

_MARKED = 5
_ACTIONS = """
    SELECT episode_id, caption, start_s, end_s
    FROM segments JOIN captions USING (episode_id, segment_id)
    WHERE segments.origin = 'examples' ORDER BY ALL
"""
_SCORES = (
    "SELECT episode_id, score FROM outcome_rewards WHERE origin = 'examples' AND score NOTNULL"
)
_AGREEMENT = """
    SELECT check_name, status, message FROM check_results
    WHERE dataset = ? AND check_name LIKE '%_against_grips' AND status != 'not_applicable'
    ORDER BY ALL
"""


@dataclass(frozen=True)
class DemoResult:
    """What the demo made."""

    folder: Path
    """The dataset. Its true labels are in `references` inside it."""
    labeling: LabelResult | None = None
    """What was labeled from the marked episodes. None if the dataset was only drawn."""
    scan: ScanResult | None = None
    against_truth: Row = field(default_factory=dict)
    """How right those labels are on the other episodes, by the drawing's own."""
    manifest: ManifestSummary | None = None
    training_set: Path | None = None
    by_model: LabelResult | None = None
    """What a model then labeled, if one was named."""
    agreement: list[Row] = field(default_factory=list)
    """The checks of the model's labels against the grips."""

    @property
    def ok(self) -> bool:
        """Whether nothing failed. If not, the command exits with 3."""
        return all(each.ok for each in (self.labeling, self.by_model) if each)


def run_demo(
    folder: Path,
    takes: list[Take],
    location: str,
    without_model: Settings,
    with_model: Settings | None,
    progress: Progress,
) -> DemoResult:
    """Scan, label from examples, mix and export. Then let a model label, if there is one."""
    sources = choose_sources(without_model, [str(folder)])
    settings = without_model.model_copy(update={"recipes": ()})
    scanned = scan(location, sources, settings, LabelOptions(), progress, top=12)
    marked = [take for take in takes[:-1] or takes if not take.fault][:_MARKED]
    import_labels(
        open_lake(location), _mark(folder, marked), None, settings, progress, remove=False
    )
    labeling = label(location, sources, settings, LabelOptions(), progress)
    result = DemoResult(folder, labeling, scanned, _against_truth(location, folder, takes))
    with_recipe = settings.model_copy(update={"recipes": (str(folder / RECIPE),)})
    try:
        (manifest,) = mix(location, with_recipe, None, progress, dry_run=False)
    except InfeasibleError as error:
        progress.warn(str(error))
    else:
        if not (out := folder.with_name(f"{folder.name}-set-{manifest.manifest_id[:6]}")).exists():
            job = gather(location, manifest.manifest, None)
            export("trainset", replace(job, repo_id=f"local/{out.name}", progress=progress), out)
        result = replace(result, manifest=manifest, training_set=out)
    if not with_model:
        return result
    # A model in this process takes minutes for each episode, so it gets only one.
    one = next((take for take in takes if take not in marked), takes[0])
    first = (str(one.number),) if with_model.model("segmenter").is_local else ()
    with_model = with_model.model_copy(update={"recipes": ()})
    by_model = label(location, sources, with_model, LabelOptions(episodes=first), progress)
    agreement = connect(location).sql(_AGREEMENT, params=[folder.name]).pl().to_dicts()
    return replace(result, by_model=by_model, agreement=agreement)


def _mark(folder: Path, takes: list[Take]) -> str:
    """Write these episodes' true actions and outcomes, as a person would have marked them."""
    rows = (
        {"episode_id": f"{folder.name}/{take.number}"} | row
        for take in takes
        for label in ("segments", "outcome")
        for row in take.script.references()[label]
    )
    (path := folder / "references" / "marked.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(path)


def _against_truth(location: str, folder: Path, takes: list[Take]) -> Row:
    views = connect(location)
    true = {
        f"{folder.name}/{t.number}": t.script
        for t in takes
        if t.shows_its_script and t.fault != "copy"
    }
    actions = views.sql(_ACTIONS).pl().rows_by_key("episode_id")
    scores = {id_: score for id_, score in views.sql(_SCORES).fetchall() if id_ in true}
    if not (ids := [id_ for id_ in actions if id_ in true]):
        return {}
    drawn = [
        [Step(r["caption"], r["start_s"], r["end_s"]) for r in true[id_].references()["segments"]]
        for id_ in ids
    ]
    found = [[Step(*row) for row in actions[id_]] for id_ in ids]
    right = (
        score == true[id_].references()["outcome"][0]["score"] for id_, score in scores.items()
    )
    return {
        "episodes": len(ids),
        "boundaries": accuracy(drawn, found, [true[id_].duration_s for id_ in ids]).boundaries,
        "outcomes": len(scores),
        "right_outcomes": sum(right),
    }
