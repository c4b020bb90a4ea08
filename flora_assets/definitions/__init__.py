"""The definitions where Flora has Dagster to itself. workspace.yaml loads this module."""

import dagster as dg

from flora_assets.definitions.building import wire
from flora_assets.resources.flora import FloraResource


def definitions(executor: dg.ExecutorDefinition = dg.in_process_executor) -> dg.Definitions:
    """Return the definitions with no prefix, and with labeling on.

    With a process for each step, every step would spend seconds on imports, and a local model
    would be loaded three times. So by default a run is one process.
    """
    own = wire(FloraResource(), executor, starts_labeling=True)
    return dg.Definitions.merge(own, dg.Definitions(executor=executor))


defs = definitions()
