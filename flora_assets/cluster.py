"""The module that Kubernetes deployments load. The code is in `orchestration.cluster`."""

from flora_assets.orchestration.cluster import defs

__all__ = ["defs"]
