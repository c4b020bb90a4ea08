"""The real command, in a process of its own."""

import subprocess
import sys
import time


def start(*arguments, prelude="", **options):
    """`prelude` is Python to run first."""
    code = f"{prelude}\nfrom flora_assets.cli.app import main\nmain()"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], **options)


def finish(process, status=0):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.5)
    return result
