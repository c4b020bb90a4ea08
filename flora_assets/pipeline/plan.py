"""Turning sources and settings into a plan for each dataset, given what the lake already has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from flora_assets.catalog.changes import SourceChanges
from flora_assets.catalog.datasets import (
    Dataset,
    Pilot,
    dataset_id,
    load_dataset,
    load_datasets,
    save_dataset,
)
from flora_assets.catalog.forgotten import forgotten
from flora_assets.catalog.ingest import ingest
from flora_assets.catalog.list_positions import ListPositions
from flora_assets.catalog.naming import named_datasets, require_no_nested_dataset
from flora_assets.catalog.retiring import leaving_steps, retire, variant_steps
from flora_assets.catalog.robot import current_robot
from flora_assets.catalog.sample import choose_episodes
from flora_assets.config.schema import Model, Settings, Source
from flora_assets.errors import SourceError, UsageError
from flora_assets.labels.catalog import (
    chosen_labels,
    example_requests,
    label_specs,
    require_suitable_prompt,
    scan_labels,
    with_inputs,
)
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.store import Lake
from flora_assets.pipeline.backlog import Backlog, backlog
from flora_assets.pipeline.example_plan import ExamplePlan
from flora_assets.pipeline.staleness import curation_settings, keep_as_labeled, wanted_specs
from flora_assets.sources.discovery import detected_format, list_datasets
from flora_assets.sources.listing import SourceListing

_REMOVABLE_SETTINGS = ("glossary", "steps", "grippers", "bgr", "flip", "rotate", "images")
"""Taking these out of flora.toml takes them out of the dataset's stored settings."""
_MAX_SWEPT_LIST_BYTES = 2**24
_NAME_REMEDY = "Give one another name, with --name or `name` under [[sources]] in flora.toml."


@dataclass(frozen=True)
class LabelOptions:
    """Choices for one call to label, besides the settings."""

    retry_failed: bool = False
    relabel: bool = True
    """Whether today's settings replace those that a dataset was labeled with."""
    settle_s: float = 0
    """Leave episodes whose files changed more recently than this for a later call."""
    limit: int | None = None
    """Label only a sample of this many episodes of each dataset."""
    episodes: tuple[str, ...] = ()
    """Label only these episodes, given by key or by id."""
    trial: str | None = None
    since: date | None = None
    """Pass over the folders of earlier days or shards, if the lake has their dataset."""
    is_watching: bool = False
    """Whether the daemon is asking, which never reads very long episode lists in full again."""


@dataclass(frozen=True)
class LabelPlan:
    """What one call to label does to one dataset."""

    dataset: Dataset
    """The dataset with the settings that its episodes, or a pilot's, will be labeled with."""
    previous: Dataset | None
    """The dataset as the lake has it."""
    steps: tuple[str, ...]
    changes: SourceChanges
    leaving: tuple[str, ...] = ()
    """The steps to retire."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    """The labels that were asked for and need a model or more examples, each with the reason."""

    @property
    def models(self) -> list[Model]:
        """The model of each step that has one."""
        specs = (self.dataset.specs[step] for step in self.steps)
        return [spec.model for spec in specs if spec.role]

    def ingest(self, settings: Settings, max_wait_s: float = 0) -> None:
        """Store the dataset's settings, and seal its new episodes into batches."""
        lake, pilot = self.changes.lake, self.changes.only
        dataset = self.dataset if pilot is None else self._without_new_steps()
        if self.leaving:
            retire(lake, dataset, self.leaving)
        # Saving unchanged settings would undo a pause that a run has stored since the plan.
        if dataset != self.previous:
            save_dataset(lake, dataset)
        own = load_dataset(main := lake.trial(None), dataset.id) if lake.trial_name else None
        if own and own.source == dataset.source:  # Episodes that have moved did so for every ref.
            listing = replace(self.changes.listing, notes=[])
            ingest(SourceChanges(main, own.id, listing, only=set()), settings.batches)
        ingest(self.changes, settings.batches, max_wait_s)
        if pilot is not None and self.pending(self.dataset):
            recordings = tuple(sorted(self.changes.recording_ids(pilot)))
            specs = {step: self.dataset.specs[step] for step in self.steps}
            save_dataset(lake, self._stored.with_pilot(Pilot(recordings=recordings, specs=specs)))

    def pending(self, dataset: Dataset | None = None) -> Backlog:
        """Return the plan's unfinished steps, under these settings or else the stored ones."""
        changes = self.changes
        only = None if changes.only is None else changes.recording_ids(changes.only)
        dataset, again = dataset or self._stored, changes.retry_failed
        return backlog(changes.lake, dataset, self.steps, retry_failed=again, only=only)

    @property
    def _stored(self) -> Dataset:
        return load_dataset(self.changes.lake, self.dataset.id) or self.dataset

    def _without_new_steps(self) -> Dataset:
        """A pilot requests nothing for the dataset as a whole."""
        steps, pilots = (self.previous.steps, self.previous.pilots) if self.previous else ((), ())
        specs = self.previous.specs if self.previous and steps else {}
        specs = self.dataset.specs | specs
        kept: dict[str, object] = {"steps": steps, "pilots": pilots, "specs": specs}
        if self.previous and self.previous.paused and steps:
            kept["paused"] = True  # Otherwise the daemon would go on with the rest.
        return self.dataset.model_copy(update=kept)


def plan_labeling(
    lake: Lake, sources: Sequence[Source], settings: Settings, options: LabelOptions
) -> tuple[list[LabelPlan], list[SourceError]]:
    """Return a plan for each readable dataset, and the other sources' errors. Writes nothing."""
    lake.require_not_forgetting()
    for spec in label_specs(settings).values():
        example_requests(spec)  # Report a mistake in a template before anything runs.
    listings: dict[str | None, SourceListing] = {}
    errors, known = [], load_datasets(lake)
    in_any_ref = known | load_datasets(lake.trial(None)) if lake.trial_name else known
    for source in sources:
        try:
            found = list_datasets(source, _since(lake, source, known, options))
            require_no_nested_dataset(lake, source, [listing.source for listing in found], known)
        except SourceError as error:
            errors.append(error)
            continue
        named = named_datasets(source, [listing.source for listing in found], in_any_ref)
        for listing, dataset in zip(found, named, strict=True):
            listing.source = dataset
            name, path = listing.source.name, listing.source.path
            if (other := listings.setdefault(name, listing).source.path) != path:
                raise UsageError(f"{other} and {path} are both named {name}. {_NAME_REMEDY}")
    plans, given_names = [], {source.name for source in sources}
    for name, listing in listings.items():
        if listing.is_partial and not _agrees_with_full_listing(listing, known):
            continue
        try:
            is_automatic = name not in in_any_ref and name not in given_names
            _require_not_forgotten(lake, listing.source, has_automatic_name=is_automatic)
            plans.append(_plan(lake, listing, known.get(str(name)), settings, options))
        except SourceError as error:
            errors.append(error)
    if options.episodes:
        _require_episodes(plans, options.episodes)
        plans = [plan for plan in plans if plan.changes.only]
    return plans, errors


def replan(plan: LabelPlan, settings: Settings, options: LabelOptions) -> LabelPlan:
    """Plan again without listing the source, now that more is known about the servers."""
    previous = load_datasets(plan.changes.lake).get(plan.dataset.name)
    return _plan_steps(plan.changes, previous, settings, options)


def _plan(
    lake: Lake,
    listing: SourceListing,
    previous: Dataset | None,
    settings: Settings,
    options: LabelOptions,
) -> LabelPlan:
    if earlier := _earlier_settings(lake, str(listing.source.name), previous):
        # A rerun without --task keeps the task that was given before.
        given = {key: getattr(listing.source, key) for key in listing.source.model_fields_set}
        if any(source.path == listing.source.path for source in settings.sources):
            given |= {key: getattr(listing.source, key) for key in _REMOVABLE_SETTINGS}
        listing.source = earlier.source.model_copy(update=given)
    source = listing.source
    id_ = dataset_id(lake, str(source.name))
    changes = SourceChanges(lake, id_, listing, options.retry_failed, options.settle_s)
    if previous and previous.source.path != source.path and changes.is_another_dataset():
        raise UsageError(
            f"The lake's {source.name} is {previous.source.path}, and {source.path} holds "
            f"other episodes. {_NAME_REMEDY}"
        )
    if options.limit or options.episodes:
        changes.only = choose_episodes(changes.episodes, options.episodes, options.limit)
    return _plan_steps(changes, previous, settings, options)


def _plan_steps(
    changes: SourceChanges, previous: Dataset | None, settings: Settings, options: LabelOptions
) -> LabelPlan:
    lake, source = changes.lake, changes.listing.source
    earlier = _earlier_settings(lake, str(source.name), previous)
    if earlier and options.relabel:
        earlier = earlier.with_pilot_steps()
    is_for_all = changes.only is None and not lake.trial_name
    leaving = leaving_steps(earlier, settings) if earlier and is_for_all else []
    earlier = earlier and earlier.without_steps(leaving)
    kept = previous and previous.without_steps(leaving)
    robot = current_robot(changes, earlier.robot if earlier else None)
    # A scan names no model, so there is nothing to say about keeping one.
    note = changes.listing.note if settings.labels else str
    specs = wanted_specs(lake, earlier, settings, note, source, robot)
    needed = with_inputs([*scan_labels(), *(chosen := chosen_labels(settings))])
    examples = ExamplePlan(specs, {})
    if any(specs[label].role for label in needed):
        tasks = (episode.task for episode in changes.episodes.values())
        examples = ExamplePlan.of(lake, earlier, settings, specs, source, tasks)
    skipped = {label: reason for label, reason in examples.skipped.items() if label in needed}
    specs, needed = dict(examples.specs), examples.without_skipped(needed)
    steps = [step for step, spec in specs.items() if spec.label in needed and spec.is_runnable]
    if earlier:
        asked = [step for step in steps if specs[step].label in chosen]
        # New examples cost nothing, so the daemon takes them too.
        taught = [s for s in steps if _has_only_new_examples(earlier.specs.get(s), specs[s])]
        relabel = [*scan_labels(), *taught, *(asked if options.relabel else ())]
        specs |= keep_as_labeled(earlier, specs, relabel)
    for step in steps:
        require_suitable_prompt(specs[step])
    requested = kept.steps if kept else ()
    if examples.uses_examples:  # The tiny model labels no more than it has.
        requested = tuple(s for s in requested if s in steps or not specs[s].model.is_tiny)
    replaced = steps if options.relabel else ()
    from_file = kept.steps_from_file if kept else ()
    if settings.as_in_file and changes.only is None:
        from_file = tuple(variant_steps(settings.as_in_file))
    dataset = Dataset(
        id=changes.dataset_id,
        source=source,
        format=changes.listing.format,
        specs=specs,
        robot=robot,
        steps=tuple(dict.fromkeys([*requested, *steps])),
        pilots=kept.pilots_without(replaced, keep_paid=examples.uses_examples) if kept else (),
        steps_from_file=from_file,
        label_imported=settings.label_imported,
        is_renamed=bool(previous and previous.is_renamed),
        **curation_settings(earlier, settings),
    )
    return LabelPlan(dataset, previous, tuple(steps), changes, tuple(leaving), skipped)


def _has_only_new_examples(old: LabelSpec | None, new: LabelSpec) -> bool:
    if not (old and old.examples and new.examples):
        return False
    renewed = old.options | {"examples": old.examples | {"version": new.examples["version"]}}
    return old.model_copy(update={"options": renewed}).identity() == new.identity()


def _since(
    lake: Lake, source: Source, known: Mapping[str, Dataset], options: LabelOptions
) -> date | None:
    own = (d for d in known.values() if d.source.path == source.path and d.format == "list")
    is_long = (ListPositions(lake, d.id).total_bytes > _MAX_SWEPT_LIST_BYTES for d in own)
    return options.since or (date.min if options.is_watching and any(is_long) else None)


def _require_not_forgotten(lake: Lake, source: Source, *, has_automatic_name: bool) -> None:
    """A name that Flora picks by itself must not bring a forgotten folder back."""
    if forgotten(lake, "name", [str(source.name)]):
        what = source.name
    elif has_automatic_name and forgotten(lake, "path", [source.path]):
        what = f"the dataset at {source.path}"
    else:
        return
    raise SourceError(
        f"The lake has forgotten {what}. If these are other videos, give them another name."
    )


def _agrees_with_full_listing(listing: SourceListing, known: Mapping[str, Dataset]) -> bool:
    """Return whether a part of a source looks as the whole did: one dataset, in the same format."""
    dataset = known.get(str(listing.source.name))
    inner = (d for d in known.values() if d.source.path.startswith(f"{listing.source.path}/"))
    holds_datasets = any(each.format == "lerobot" for each in inner)
    return dataset is not None and dataset.format == detected_format(listing) and not holds_datasets


def _earlier_settings(lake: Lake, name: str, previous: Dataset | None) -> Dataset | None:
    """A trial starts from the lake's own settings, so that it pays only for what it changes."""
    own = load_datasets(lake.trial(None)).get(name) if lake.trial_name else None
    if not (own and previous):
        return own or previous
    tried = previous.with_pilot_steps()
    specs = {step: tried.specs[step] for step in tried.steps}
    return own.with_steps(specs).model_copy(update={"source": previous.source})


def _require_episodes(plans: list[LabelPlan], names: Sequence[str]) -> None:
    listed = {id_: episode.key for plan in plans for id_, episode in plan.changes.episodes.items()}
    known = {*listed, *listed.values()}
    if plans and (unknown := [name for name in names if name not in known]):
        raise UsageError(
            f"--episodes: the sources have no {', '.join(unknown[:10])}. "
            f"They have keys such as {', '.join(list(listed.values())[:3])}."
        )
