import re
import tomllib
from contextlib import contextmanager

import pytest

from flora_assets.config.schema import ROLES
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import COMPLETIONS
from tests.cluster.conftest import PASSWORD
from tests.cluster.node import Node
from tests.support.painted import write_episode
from tests.support.processes import ROOT, free_port, is_listening, wait_until
from tests.support.vllm_like import install_vllm, starts

LAKE = "s3://my-bucket/flora-lake"
GB300 = {"nvidia.com/gpu.product": "NVIDIA-GB300"}
TOLERATIONS = [
    {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "kubernetes.io/arch", "value": "arm64", "effect": "NoSchedule"},
]
NAMES = {
    "serviceaccounts": r"'serviceAccountName': '(.*?)'",
    "configmaps": r"'configMap(?:Ref)?': {[^}]*'name': '(.*?)'",
    "secrets": r"'secret(?:Key)?Ref': {[^}]*'name': '(.*?)'",
    "persistentvolumeclaims": r"'claimName': '(.*?)'",
}


def apply(kubernetes, overlay):
    """As docs/deployment.md says, with its Secret as the only thing of the user's."""
    kubernetes.kubectl("apply", "--validate=strict", "-k", ROOT / "k8s/overlays" / overlay)
    secret = f"--from-literal=DAGSTER_PG_PASSWORD={PASSWORD}"
    kubernetes.kubectl("create", "secret", "generic", "flora-secrets", secret)


def assert_sound(kubernetes, pods):
    for kind, pattern in NAMES.items():
        assert set(re.findall(pattern, str(pods))) <= set(kubernetes.get(kind))
    for pod in pods:
        kubernetes.ingest(pod)


def gpus(pod):
    return int(pod["containers"][0]["resources"].get("limits", {}).get("nvidia.com/gpu", 0))


@pytest.mark.parametrize("overlay", ["gb300-servers", "gb300-ops"])
def test_an_overlay_applies_whole_with_least_privilege(kubernetes, overlay):
    apply(kubernetes, overlay)
    workloads = kubernetes.get("deployments,statefulsets")
    pods = {name: each["spec"]["template"]["spec"] for name, each in workloads.items()}
    pods["flora-postgres"]["volumes"] = [{"name": "data", "emptyDir": {}}]  # its claim template
    assert_sound(kubernetes, list(pods.values()))

    def may(account, *action):
        user = f"--as=system:serviceaccount:flora:{account}"
        return kubernetes.kubectl("auth", "can-i", user, *action, check=False) == "yes"

    accounts = "flora-launcher", "flora-run", "flora"
    assert [may(a, "create", "jobs") for a in accounts] == [True, overlay == "gb300-ops", False]
    assert not any(may(a, "get", "secrets") or may(a, "list", "pods", "-A") for a in accounts)

    settings = tomllib.loads(kubernetes.get("configmaps")["flora-settings"]["data"]["flora.toml"])
    servers = {name.removeprefix("vllm-"): pod for name, pod in pods.items() if gpus(pod)}
    assert set(servers) == set(ROLES if overlay == "gb300-servers" else ())
    for role, pod in servers.items():
        variables = {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}
        assert (variables["MODEL"], int(variables["GPUS"])) == (
            settings["models"][role]["name"],
            gpus(pod),
        )
        assert (pod["nodeSelector"], pod["tolerations"]) == (GB300, TOLERATIONS)
        assert kubernetes.get("services")[f"vllm-{role}"]["spec"]["selector"]["flora/role"] == role
        assert (
            kubernetes.get("hpa")[f"vllm-{role}"]["spec"]["scaleTargetRef"]["name"]
            == f"vllm-{role}"
        )


def test_the_training_job_is_admitted_to_the_gpu_pool(kubernetes):
    apply(kubernetes, "gb300-ops")
    kubernetes.kubectl("apply", "--validate=strict", "-k", ROOT / "k8s/training")
    pod = kubernetes.get("jobs")["flora-training"]["spec"]["template"]["spec"]
    assert (gpus(pod), pod["nodeSelector"], pod["tolerations"]) == (4, GB300, TOLERATIONS)
    assert_sound(kubernetes, [pod])


@contextmanager
def deployed(kubernetes, overlay, postgres, s3, changes, **environment):
    """The code location and the daemon, until the first batch is labeled."""
    apply(kubernetes, overlay)
    s3.mkdir("my-bucket")
    write_episode("data", 0, 3)
    s3.put("data", "my-bucket/my-dataset", recursive=True)
    port = free_port()
    changes = changes | {
        "0.0.0.0": "127.0.0.1",
        "--port=4000": f"--port={port}",
        "flora-code, port: 4000": f"127.0.0.1, port: {port}",
        "    job_namespace:": "    load_incluster_config: false\n    job_namespace:",
        '/my-dataset"': '/my-dataset"\ntask = "Tidy."\n[watch]\nsettle_s = 0\nmax_wait_s = 0',
    }
    environment |= {"DAGSTER_PG_HOST": "127.0.0.1", "DAGSTER_PG_PORT": str(postgres)}

    def is_labeled():
        node.start_new_jobs()
        assert not any(process.poll() for process in node.processes.values())
        return {"captions", "dense"} <= set(Lake(LAKE).read(COMPLETIONS)["step"])

    with Node(kubernetes, changes, environment) as node:
        try:
            deployments = kubernetes.get("deployments")
            node.start("code", deployments["flora-code"])
            wait_until(lambda: is_listening(port) or node.processes["code"].poll())
            node.start("daemon", deployments["flora-daemon"])
            wait_until(is_labeled, 400)
            yield node
        finally:
            print(node.logs())


def test_with_servers_a_run_is_one_job_without_a_gpu(kubernetes, postgres, s3, server, query):
    urls = {f"http://vllm-{role}:8000/v1": server.url for role in ROLES}
    with deployed(kubernetes, "gb300-servers", postgres, s3, urls) as node:
        jobs = [pod for name, pod in node.pods.items() if name.startswith("dagster-")]
    assert {pod["containers"][0]["image"] for pod in jobs} == {"registry.example/flora:0.1.0"}
    assert not any(gpus(pod) or "nodeSelector" in pod for pod in jobs)
    assert not any(name.startswith("dagster-step") for name in node.pods)
    assert_sound(kubernetes, jobs)
    assert query("SELECT score, caption FROM outcome_rewards, captions", LAKE) == [
        (5, "Do 0 after None before None in episode 0.")
    ]


def test_with_ops_each_model_op_is_a_job_on_the_gpu_pool(kubernetes, postgres, s3, query):
    changes = {"[models.segmenter]": "[models.captioner]\ngpus = 4\n[models.segmenter]"}
    with deployed(kubernetes, "gb300-ops", postgres, s3, changes, PATH=install_vllm("bin")):
        steps = {
            job["metadata"]["labels"].get("dagster/op"): job["spec"]["template"]["spec"]
            for job in kubernetes.get("jobs").values()
        }
    run, wanted = None, {"segmenter": 1, "captioner": 4, "rewarder": 1}
    assert {op: gpus(pod) for op, pod in steps.items()} == wanted | dict.fromkeys(
        [run, "episodes", "scan", "windows"], 0
    )
    for op, pod in steps.items():
        placement = pod.get("nodeSelector"), pod.get("tolerations")
        assert placement == ((GB300, TOLERATIONS) if op in wanted else (None, None))
        assert ("flora-gpu:0.1.0" in pod["containers"][0]["image"]) == (op in wanted)
        assert pod["serviceAccountName"] == ("flora" if op else "flora-run")
    assert_sound(kubernetes, list(steps.values()))
    assert sorted(each["arguments"][2][-1] for each in starts("bin")) == ["1", "1", "4"]
    assert query(
        "SELECT score, count(caption) FROM outcome_rewards, captions GROUP BY 1", LAKE
    ) == [(5, 1)]
