import socket
import threading

import pytest

from flora_assets.catalog.opening import create_lake
from flora_assets.lake import leases
from flora_assets.lake.leases import lease, lease_if_free
from flora_assets.lake.spool import Spool, all_calls, recover_calls
from flora_assets.lake.tables import MODEL_CALLS


@pytest.fixture(params=["folder", "bucket"])
def lake(request):
    if request.param == "bucket":
        request.getfixturevalue("s3")
    return create_lake("s3://bucket/lake" if request.param == "bucket" else "lake")


def is_free(lake, name):
    with lease_if_free(lake, name) as is_held:
        return is_held


def test_a_lease_has_one_holder_at_a_time(lake):
    order = []

    def second():
        with lease(lake, "batch", waiting.set):
            order.append("second")

    with lease(lake, "batch"):
        waiting = threading.Event()
        (thread := threading.Thread(target=second)).start()
        assert waiting.wait(30)
        assert is_free(lake, "another")
        order.append("first")
    thread.join()
    assert order == ["first", "second"]
    assert is_free(lake, "batch")


def test_the_lease_of_a_lost_machine_expires_and_a_dead_process_s_is_free(s3, monkeypatch):
    lake = create_lake("s3://bucket/lake")
    s3.pipe_file("bucket/lake/leases/there", b"another-machine 1")
    s3.pipe_file("bucket/lake/leases/here", f"{socket.gethostname()} {2**30}".encode())
    assert (is_free(lake, "there"), is_free(lake, "here")) == (False, True)
    monkeypatch.setattr(leases, "_EXPIRE_S", -5)
    assert is_free(lake, "there")


def test_spooled_calls_count_once_and_are_committed_when_their_writer_is_gone(lake, monkeypatch):
    monkeypatch.setattr("flora_assets.lake.spool._CALLS_PER_FILE", 2)
    calls = [{"batch_id": "a", "request_key": key, "attempt": 1} for key in "xyz"]
    with lease(lake, "a.outcome"):
        (spool := Spool(lake, "a.outcome")).save(calls[:1])
        spool.save(calls)
        assert len(lake.files("uncommitted_calls")) == 2
        lake.append(MODEL_CALLS, calls[:1])
        recover_calls(lake)
        assert lake.read(MODEL_CALLS).height == 1
        assert sorted(all_calls(lake).collect()["request_key"]) == ["x", "y", "z"]
    recover_calls(lake)
    assert sorted(lake.read(MODEL_CALLS)["request_key"]) == ["x", "y", "z"]
    assert not lake.files("uncommitted_calls")
