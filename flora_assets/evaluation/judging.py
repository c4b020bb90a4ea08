"""The parts of a caption evaluation that ask a model: the judge, and captions for references."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from flora_assets.catalog.arrivals import find_recordings
from flora_assets.catalog.datasets import load_datasets
from flora_assets.config.schema import Model, Settings
from flora_assets.evaluation import captions
from flora_assets.evaluation.case import Case, intervals
from flora_assets.evaluation.statistics import Scored
from flora_assets.inference.capacity import suited_model
from flora_assets.inference.context import RunContext
from flora_assets.inference.profile import load_profile
from flora_assets.inference.question import Failure
from flora_assets.labels.captions import Captions
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.store import Lake
from flora_assets.pipeline.inference import Ask, BatchRecording, InferenceJob, run_inference
from flora_assets.pipeline.servers import prepare_new_servers
from flora_assets.pipeline.staleness import wanted_specs
from flora_assets.video.recording import Recording


@dataclass(frozen=True)
class CaptionJudge:
    """Makes the model calls of one caption evaluation."""

    lake: Lake
    settings: Settings
    run: RunContext
    cases: dict[str, Case]

    @cached_property
    def captioner(self) -> LabelSpec:
        """The configured caption spec, or else that of the first episode's dataset."""
        prepare_new_servers(self.lake, [self.settings.model("captioner")], self.run)
        dataset = load_datasets(self.lake)[min(self.cases).partition("/")[0]]
        return wanted_specs(self.lake, dataset, self.settings)["captions"]

    @cached_property
    def judge(self) -> Model:
        """The judge model. Settings that it leaves unset are taken from the captioner."""
        overrides = self.settings.models.judge.model_dump(exclude_unset=True)
        captioner = self.captioner.model
        if (judge := captioner.model_copy(update=overrides)).url == captioner.url:
            return judge
        # What was found out about the captioner's server does not hold for another one.
        given = self.settings.model("captioner").model_dump(exclude_unset=True, exclude={"headers"})
        judge = Model(**given | {"name": captioner.name} | overrides)
        prepare_new_servers(self.lake, [judge], self.run)
        return suited_model(judge, load_profile(self.lake, judge, at_any_url=True))

    @cached_property
    def _episodes(self) -> list[BatchRecording]:
        return find_recordings(self.lake, self.cases)

    def with_references_captioned(self) -> "CaptionJudge":
        """Return a copy whose predictions are new captions of the reference intervals."""

        async def caption(ask: Ask, recording: Recording) -> Case:
            case = self.cases[recording.episode_id]
            spans = intervals(case.references)
            label = Captions.of_intervals(self.captioner, case.episode_id, spans)
            plan = label.plan(recording)
            results = await ask(recording, [replace(each, kind="reference") for each in plan])
            predicted = [
                row | {"caption": None if isinstance(result, Failure) else result["caption"]}
                for row, result in zip(case.references, results, strict=True)
            ]
            return replace(case, predicted=predicted)

        job = InferenceJob("captions", "captioner", self.captioner.model)
        cases = run_inference(self.lake, self._episodes, job, self.run, caption)
        return replace(self, cases={case.episode_id: case for case in cases})

    def grade(
        self, protocols: Sequence[captions.CaptionProtocol], *, on_references: bool
    ) -> dict[str, Scored | Failure]:
        """Grade the captions, and return each episode's score or failure."""
        max_tokens = Captions(self.captioner).options.max_tokens

        async def score(ask: Ask, recording: Recording) -> Scored | Failure:
            case = self.cases[recording.episode_id]
            return await captions.score(
                ask, recording, case, protocols, max_tokens, on_references=on_references
            )

        job = InferenceJob("judging", "judge", self.judge)
        results = run_inference(self.lake, self._episodes, job, self.run, score)
        return {
            r.episode_id: result for (_, r), result in zip(self._episodes, results, strict=True)
        }
