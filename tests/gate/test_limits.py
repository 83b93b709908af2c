"""The limits of rare counts, and of associations that drift."""

import numpy as np
import pandas as pd
import pytest

from tests.gate.orders import get_checks, make_orders, replace_first


@pytest.mark.parametrize(("value", "check"), [(np.nan, "nulls"), (-9, "below")])
def test_three_first_defects_fail_a_small_batch_and_one_warns(value, check):
    baseline = make_orders(10_000, 0).clust.baseline(exclude="order_id")
    one, three = (
        make_orders(200, 1).assign(age=replace_first(count, value, "age")).clust.check(baseline) for count in (1, 3)
    )
    assert ("age", check) in get_checks(one.warnings)
    assert get_checks(three.failures) == {("age", check)}


def test_drifting_association_may_weaken_but_not_disappear():
    rng = np.random.default_rng(0)

    def make_batch(separation):
        label = rng.integers(2, size=3000)
        return pd.DataFrame({"label": label, "x": rng.normal(separation * (label - 0.5))})

    separations = [1.0, 1.15, 0.9, 1.1, 0.85, 1.0, 1.15, 0.9]
    history = pd.concat(make_batch(separation).assign(week=week) for week, separation in enumerate(separations))
    baseline = history.clust.baseline("label", batches="week")
    batch = make_batch(0.8)
    assert batch.clust.check(baseline).passed
    assert ("x", "association") in get_checks(
        batch.assign(x=rng.permutation(batch["x"])).clust.check(baseline).failures
    )
