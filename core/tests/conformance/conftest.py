import pytest
from desks import ApprovalsDesk, GraphDesk, opening


@pytest.fixture(params=[GraphDesk, ApprovalsDesk], ids=["gated", "Approvals"])
def desk_class(request):
    return request.param


@pytest.fixture
def open_desk(desk_class, saver_site):
    """Each gate, on SQLite and on Postgres, sync and async."""
    with opening(desk_class, saver_site) as open_one:
        yield open_one
