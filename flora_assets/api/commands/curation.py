"""The commands that turn labels into training sets."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flora_assets.api.arguments import Names, Paths, as_list, one_of, require_range
from flora_assets.api.commands.base import Commands
from flora_assets.errors import UsageError

if TYPE_CHECKING:
    from flora_assets.api.clean import CleanResult
    from flora_assets.api.mix import ManifestSummary
    from flora_assets.export.formats import ExportResult


class CurationCommands(Commands):
    """`clean`, `mix`, `why` and `export`."""

    def clean(
        self,
        *sources: Paths,
        out: str | Path,
        layout: str = "v3",
        task: str | None = None,
        name: str | None = None,
        fps: float | None = None,
    ) -> CleanResult:
        """Write a LeRobot set without what cannot be trained on. It calls no model.

        Args:
            sources (SOURCE): Datasets, bags, or folders of them. By default, flora.toml's.
            out (DIR): A new folder, or one that this command wrote, to add new takes to.
            layout (v3|v2): v3, or v2 for GR00T and openpi.
            task (TEXT): The instruction for episodes that have none.
            name: The dataset's name in the lake. By default, the last part of its path.
            fps: The frame rate of files that store no times.
        """
        from flora_assets.api.clean import clean
        from flora_assets.api.settings import choose_sources
        from flora_assets.export.trainset.layouts import LAYOUTS

        with self._working() as progress:
            settings, layout = self._settings(), one_of("--layout", layout, LAYOUTS)
            chosen = choose_sources(settings, as_list(*sources), task=task, name=name, fps=fps)
            return clean(self.lake, chosen, settings, Path(out), layout, progress)

    def mix(
        self, *recipes: Paths, as_of: str | None = None, dry_run: bool = False
    ) -> list[ManifestSummary]:
        """Choose and weight clips by each recipe, and publish them as a manifest.

        Args:
            recipes (RECIPE): Files, or pretraining, success-only, successes, recovery, corrections
                or clean. By                 default, flora.toml's.
            as_of (NAME@VERSION): Read the lake as this manifest read it.
            dry_run: Publish nothing.
        """
        from flora_assets.api.mix import mix

        with self._working() as progress:
            names = as_list(*recipes)
            settings = self._settings({"recipes": names} if names else {})
            return mix(self.lake, settings, as_of, progress, dry_run=dry_run)

    def why(self, episode_id: str, *, manifest: Names | None = None) -> list[dict[str, Any]]:
        """Say why each of an episode's clips is in a manifest, or out.

        Args:
            episode_id: `<dataset>/<key>`.
            manifest (NAME[@VERSION]): By default, the latest version of each manifest.
        """
        from flora_assets.api.mix import why

        with self._working():
            return why(self._open(), episode_id, as_list(manifest))

    def export(
        self,
        format: str,
        *,
        out: str | Path,
        manifest: str | None = None,
        dataset: str | None = None,
        repo_id: str | None = None,
        link: bool = False,
        layout: str = "v3",
        trim_idle: bool = False,
        action_horizon: int | None = None,
        discount: float = 0.95,
    ) -> ExportResult:
        """Write labels or a manifest in a trainer's format.

        Args:
            format: trainset, lerobot, groot, episodes, parquet, jsonl, webvtt or delta.
            out (PATH): A new folder; for parquet and jsonl, a new file. For delta, a folder or URL,
                whose tables are brought up to date.
            manifest (NAME[@VERSION]): By default, all clips that passed their checks.
            dataset (NAME): Export only this dataset.
            repo_id: What LeRobot's trainer will call the dataset. By default, `local/<out>`.
            link: Link to the videos, and do not copy them.
            layout (v3|v2): For trainset: v3, or v2 for GR00T and openpi.
            trim_idle: For trainset: cut off the time before the robot first moves, and after.
            action_horizon (N): For trainset: how many actions your trainer needs ahead of a frame.
                A clip brings those that follow it. By default 50 for v2, and 1 for v3.
            discount: For trainset: what a reward is worth one second earlier.
        """
        from flora_assets.export.formats import WRITERS, export, export_current_rows
        from flora_assets.export.job import gather
        from flora_assets.export.trainset.layouts import LAYOUTS
        from flora_assets.export.trainset.trainers import USUAL_HORIZON

        with self._working() as progress:
            require_range("--action-horizon", action_horizon, 1, 10_000)
            require_range("--discount", discount, 0, 1)
            is_for_trainset = trim_idle or action_horizon or layout != "v3"
            if (format := one_of("FORMAT", format, [*WRITERS, "delta"])) == "delta":
                if manifest or dataset or repo_id or link or is_for_trainset:
                    raise UsageError("The format delta has the whole lake, and takes only --out.")
                return export_current_rows(self._open(), str(out))
            out = Path(out)
            if format == "trainset" and (link or repo_id):
                raise UsageError(
                    "A trainset has its own videos and names: drop --link and --repo-id."
                )
            if format != "trainset" and is_for_trainset:
                raise UsageError("--layout, --trim-idle and --action-horizon are for trainset.")
            job = replace(
                gather(self.lake, manifest, dataset),
                repo_id=repo_id or f"local/{out.name}",
                link=link,
                layout=(layout := one_of("--layout", layout, LAYOUTS)),
                action_horizon=action_horizon or (USUAL_HORIZON if layout == "v2" else 1),
                trim_idle=trim_idle,
                discount=discount,
                progress=progress,
            )
            return export(format, job, out)
