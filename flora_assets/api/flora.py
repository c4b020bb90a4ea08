"""The Python API. Each `flora` command but the two servers is a method of `Flora`."""

from flora_assets.api.commands.curation import CurationCommands
from flora_assets.api.commands.evaluation import EvaluationCommands
from flora_assets.api.commands.labeling import LabelingCommands
from flora_assets.api.commands.lake import LakeCommands
from flora_assets.api.commands.quality import QualityCommands
from flora_assets.api.commands.query import QueryCommands
from flora_assets.api.commands.training import TrainingCommands


class Flora(
    LabelingCommands,
    QueryCommands,
    LakeCommands,
    QualityCommands,
    EvaluationCommands,
    CurationCommands,
    TrainingCommands,
):
    """Labels video into one lake, and queries, checks, mixes and exports the labels.

    Keywords have the names of the commands' flags, and a flag that can be repeated takes one value
    or a list. A method raises `FloraError` where its command would exit with 1 or 2. It may be
    called from any thread, and inside a running event loop.

    Args:
        lake: The lake's folder or URL. By default $FLORA_LAKE, or ./flora-lake.
        config: The settings file. By default $FLORA_CONFIG, or ./flora.toml if it exists.
        progress: True to show progress and warnings on stderr, or a `Progress` to receive them.
    """
