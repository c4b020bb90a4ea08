"""A real Kubernetes API server and PostgreSQL on loopback: `make test-cluster`."""

import os
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.cluster.kubernetes import BIN, Kubernetes
from tests.support.processes import free_port, running, wait_until

PASSWORD = "dummy"


@pytest.fixture
def kubernetes(tmp_path):
    client, peer, port = (free_port() for _ in range(3))
    key, tokens = tmp_path / "accounts.key", tmp_path / "tokens.csv"
    subprocess.run([BIN / "openssl", "genrsa", "-out", key], check=True, capture_output=True)
    tokens.write_text("dummy,admin,1,system:masters\n")
    etcd = [
        BIN / "etcd",
        f"--data-dir={tmp_path}/etcd",
        f"--listen-peer-urls=http://127.0.0.1:{peer}",
    ]
    etcd += [f"--{kind}-client-urls=http://127.0.0.1:{client}" for kind in ("listen", "advertise")]
    api = [
        BIN / "kube-apiserver",
        f"--etcd-servers=http://127.0.0.1:{client}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--authorization-mode=RBAC",
        f"--cert-dir={tmp_path}/certificates",
        f"--token-auth-file={tokens}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-account-issuer=https://127.0.0.1",
    ]
    with running(etcd, tmp_path / "etcd.log"), running(api, tmp_path / "api.log"):
        cluster = Kubernetes(tmp_path, port)
        wait_until(lambda: cluster.kubectl("get", "--raw=/readyz", check=False) == "ok", 60)
        yield cluster


@pytest.fixture
def postgres():
    """Yields its port."""
    port, who = free_port(), {"user": "nobody"} if os.geteuid() == 0 else {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        (folder / "password").write_text(PASSWORD)
        if who:  # It refuses to run as root.
            shutil.chown(folder, **who)
        create = [BIN / "initdb", "data", "-U", "dagster", "-A", "password", "--pwfile=password"]
        subprocess.run([*create, "--no-sync"], cwd=folder, check=True, capture_output=True, **who)
        serve = [BIN / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        server = stack.enter_context(running(serve, folder / "log", cwd=folder, **who))
        database = [
            BIN / "createdb",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-U",
            "dagster",
            "dagster",
        ]
        wait_until(lambda: not subprocess.call(database, env={"PGPASSWORD": PASSWORD}), 60)
        yield port
        server.send_signal(signal.SIGQUIT)  # Its backends are outside its process group.
        server.wait(30)
