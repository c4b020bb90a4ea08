"""Caption quality and joint F1, by DenseCaptionBench's protocol and by WGO-Bench's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flora_assets.evaluation import judge
from flora_assets.evaluation.case import Case, intervals
from flora_assets.evaluation.statistics import Metric, Reals, Scored, Sums, Tally, ratio, share
from flora_assets.inference.question import Failure
from flora_assets.labels.matching import Interval, candidates, even_cuts, match, snap
from flora_assets.lake.table import Row
from flora_assets.pipeline.inference import Ask
from flora_assets.video.recording import Recording

CaptionGrades = Mapping[tuple[str, str], float]
"""The judge's grade for each pair of reference and candidate caption."""


@dataclass(frozen=True)
class CaptionProtocol:
    """One benchmark's rules for matching intervals and grading their captions."""

    name: str
    threshold: float
    snaps: bool
    grader: judge.Grader

    def intervals(self, predicted: list[Row], references: list[Row]) -> list[Interval]:
        """Return the predicted intervals, snapped to the references if the protocol does so."""
        spans = intervals(predicted)
        return snap(spans, intervals(references)) if self.snaps else spans

    def to_grade(self, predicted: list[Row], references: list[Row]) -> set[tuple[str, str]]:
        """Return the pairs of reference and candidate caption that the judge must grade."""
        ours, theirs = self.intervals(predicted, references), intervals(references)
        return {
            (references[j]["caption"], predicted[i]["caption"])
            for i, j in candidates(ours, theirs, self.threshold)
            if predicted[i]["caption"]
        }

    def tally(self, predicted: list[Row], references: list[Row], grades: CaptionGrades) -> Tally:
        """Match predictions to references, and return the counts behind the metrics."""

        def grade(i: int, j: int) -> float:
            caption = predicted[i]["caption"]
            return grades[references[j]["caption"], caption] if caption else 0

        ours, theirs = self.intervals(predicted, references), intervals(references)
        pairs = match(ours, theirs, self.threshold, grade)
        return {
            f"{self.name}:intervals": len(ours) + len(theirs),
            f"{self.name}:matched": len(pairs),
            f"{self.name}:worth": sum(grade(i, j) for i, j in pairs),
        }

    def joint_f1(self, sums: Sums) -> Reals:
        """Return the F1 in which each match counts as much as its caption's grade."""
        return ratio(2 * sums[f"{self.name}:worth"], sums[f"{self.name}:intervals"])


DENSE_CAPTION = CaptionProtocol("densecaptionbench", 0.5, False, judge.quality)
WGO = CaptionProtocol("wgo", 0.75, True, judge.verdict)
METRICS: dict[str, Metric] = {
    "caption_quality": share("densecaptionbench:worth", "densecaptionbench:matched"),
    "joint_f1@0.5": DENSE_CAPTION.joint_f1,
    "wgo_caption_accuracy": share("wgo:worth", "wgo:matched"),
    "wgo_joint_f1@0.75": WGO.joint_f1,
}


async def score(
    ask: Ask,
    recording: Recording,
    case: Case,
    protocols: Sequence[CaptionProtocol],
    max_tokens: int,
    *,
    on_references: bool,
) -> Scored | Failure:
    """Score one episode's captions. The chance baseline repeats the task for every interval."""
    spans = intervals(case.references) if on_references else even_cuts(case.duration_s)
    baseline = [{"start_s": start, "end_s": end, "caption": case.task} for start, end in spans]
    tally: dict[str, float] = {}
    chance: dict[str, float] = {}
    for protocol in protocols:
        wanted = protocol.to_grade(case.predicted, case.references)
        pairs = sorted(wanted | protocol.to_grade(baseline, case.references))
        results = await ask(recording, [protocol.grader(*pair, max_tokens) for pair in pairs])
        if failures := [result for result in results if isinstance(result, Failure)]:
            return failures[0]
        grades = dict(zip(pairs, results, strict=True))
        tally |= protocol.tally(case.predicted, case.references, grades)
        chance |= protocol.tally(baseline, case.references, grades)
    return case.scored(tally, chance)
