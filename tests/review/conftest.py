import pytest

from tests.support.review import serving


@pytest.fixture
def client():
    with serving("flora-lake") as client:
        yield client
