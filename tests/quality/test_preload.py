import pytest

from tests.support.painted import write_episode
from tests.support.processes import finish, start

pytestmark = pytest.mark.whole_run

REPORT_THE_IMPORT = """
import sys, threading
def report(event, arguments):
    if event == "import" and arguments[0] == "great_expectations":
        print("Imported in thread", threading.current_thread().name)
sys.addaudithook(report)
"""


@pytest.mark.slow
def test_only_a_run_with_batches_to_check_imports_great_expectations(server):
    def label(*flags):
        command = "label", "data", "--only", "outcome", "--server", server.url, *flags
        return finish(start(*command, prelude=REPORT_THE_IMPORT))

    write_episode("data", 0, 2)
    assert "Imported" not in label("--no-postprocess")
    write_episode("data", 1, 2)
    assert "Imported in thread preload" in (output := label())
    assert "site-packages" not in output, "a library printed a warning"
    assert "Imported" not in label()
