"""A stand-in for a node: a pod's own command, as a local process, with its own account."""

import os
import sys
from base64 import b64decode
from contextlib import ExitStack
from pathlib import Path

from tests.support.processes import running


class Node(ExitStack):
    def __init__(self, kubernetes, changes, environment):
        """`changes` are replaced in arguments, variables and mounted files, to stay on loopback."""
        super().__init__()
        self._kubernetes, self._environment = kubernetes, environment
        self._root = kubernetes.folder / "node"
        self._changes = changes | {
            path: f"{self._root}{path}" for path in ("/home/flora", "/etc/flora")
        }
        self.processes, self.pods = {}, {}

    def start(self, name, workload):
        pod = self.pods[name] = workload["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        maps = {name: each["data"] for name, each in self._kubernetes.get("configmaps").items()}
        self._mount(pod, container, maps)
        program, *arguments = map(self._local, container["args"])
        environment = os.environ | self._variables(container, maps) | self._environment
        environment["KUBECONFIG"] = self._kubernetes.acting_as(pod["serviceAccountName"])
        command = [Path(sys.executable).with_name(program), *arguments]
        process = running(command, self._root / f"{name}.log", env=environment)
        self.processes[name] = self.enter_context(process)

    def start_new_jobs(self):
        for name, job in self._kubernetes.get("jobs").items():
            if name not in self.processes:
                self.start(name, job)

    def logs(self):
        return "\n".join(
            f"{log.name}\n{log.read_text()[-3000:]}" for log in self._root.glob("*.log")
        )

    def _local(self, text):
        for old, new in self._changes.items():
            text = text.replace(old, new)
        return text

    def _mount(self, pod, container, maps):
        named = {
            volume["name"]: volume.get("configMap", {}).get("name") for volume in pod["volumes"]
        }
        for mount in container["volumeMounts"]:
            files, path = (
                maps.get(named[mount["name"]], {}),
                Path(f"{self._root}{mount['mountPath']}"),
            )
            if key := mount.get("subPath"):
                files, path = {path.name: files[key]}, path.parent
            path.mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                if not (path / name).exists():
                    (path / name).write_text(self._local(text))

    def _variables(self, container, maps):
        variables, secrets = {}, self._kubernetes.get("secrets")
        for source in container["envFrom"]:
            if "configMapRef" in source:
                variables |= maps[source["configMapRef"]["name"]]
            else:
                encoded = secrets[source["secretRef"]["name"]]["data"]
                variables |= {name: b64decode(value).decode() for name, value in encoded.items()}
        variables |= {each["name"]: each.get("value", "") for each in container.get("env", ())}
        return {name: self._local(value) for name, value in variables.items()}
