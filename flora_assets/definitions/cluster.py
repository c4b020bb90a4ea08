"""The definitions with each op as a Kubernetes Job, and GPUs for those that start a vLLM."""

import os
from typing import Any

import dagster as dg
from dagster_k8s import k8s_job_executor

from flora_assets.assets.labels import labels_by_op
from flora_assets.config.schema import GpuPods
from flora_assets.definitions import definitions
from flora_assets.labels.registry import LABELS
from flora_assets.resources.flora import FloraResource


def _gpu_pod(gpus: int, pods: GpuPods) -> dict[str, Any]:
    resources = {
        "nvidia.com/gpu": str(gpus),
        "cpu": str(gpus * pods.cpus_per_gpu),
        "memory": f"{gpus * pods.memory_gib_per_gpu}Gi",
    }
    return {
        "container_config": {
            "image": os.environ["FLORA_GPU_IMAGE"],
            "resources": {"requests": resources, "limits": resources},
            "env": [{"name": "HF_HOME", "value": "/weights"}],
            "volume_mounts": [
                {"name": "weights", "mount_path": "/weights"},
                {"name": "shared-memory", "mount_path": "/dev/shm"},
            ],
        },
        "pod_spec_config": {
            "node_selector": pods.node_selector,
            "tolerations": list(pods.tolerations),
            "volumes": [
                {"name": "weights", "persistent_volume_claim": {"claim_name": "flora-weights"}},
                {"name": "shared-memory", "empty_dir": {"medium": "Memory"}},
            ],
        },
    }


@dg.configured(k8s_job_executor, config_schema={})
def job_per_op(_: object) -> dict[str, Any]:
    """Configure the Kubernetes executor. flora.toml is read each time a run starts."""
    settings = FloraResource().settings()
    roles = {op: LABELS[labels[0]].role for op, labels in labels_by_op().items()}
    models = {op: settings.model(role) for op, role in roles.items() if role}
    # Under a run's cap the ops take turns, and one that waited in its pod would hold its GPUs.
    one_by_one = {"max_concurrent": 1} if settings.spending.max_cost else {}
    return one_by_one | {
        "service_account_name": "flora",  # This account may not create Jobs.
        "per_step_k8s_config": {
            op: _gpu_pod(model.gpus, settings.gpu_pods)
            for op, model in models.items()
            if model.backend == "vllm"
        },
    }


defs = definitions(job_per_op)
