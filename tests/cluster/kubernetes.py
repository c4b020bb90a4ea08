"""Talking to the API server."""

import json
import subprocess

from tests.support.processes import TOOLS

BIN = TOOLS / "cluster" / "bin"


class Kubernetes:
    def __init__(self, folder, port):
        self.folder, self._port = folder, port
        self._admin = self._kubeconfig("admin", "dummy")

    def kubectl(self, *arguments, given=None, check=True):
        options = [f"--kubeconfig={self._admin}", f"--cache-dir={self.folder}/cache", "-n", "flora"]
        done = subprocess.run(
            [BIN / "kubectl", *options, *arguments], input=given, capture_output=True, text=True
        )
        assert not check or (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout.strip()

    def get(self, kinds):
        items = json.loads(self.kubectl("get", kinds, "-o", "json"))["items"]
        return {item["metadata"]["name"]: item for item in items}

    def acting_as(self, account):
        """A kubeconfig with the service account's own token."""
        return self._kubeconfig(account, self.kubectl("create", "token", account))

    def ingest(self, pod):
        """Fails where the namespace would refuse it, as for its account or its privileges."""
        manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": pod}
        self.kubectl("create", "--dry-run=server", "-f-", given=json.dumps(manifest))

    def _kubeconfig(self, user, token):
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": f"{self.folder}/certificates/apiserver.crt",
        }
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        (path := self.folder / f"{user}.kubeconfig").write_text(json.dumps(config))
        return path
