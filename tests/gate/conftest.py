import pytest

import frameclust as fc
from tests.gate.orders import make_history


@pytest.fixture(scope="session")
def history():
    """Ten valid batches of 1,000 orders, identified by the column "night"."""
    return make_history()


@pytest.fixture(scope="session")
def order_baseline(history):
    with pytest.warns(fc.FrameclustWarning, match="order_id"):
        return history.clust.baseline("status", batches="night")
