"""Synthetic batches for the tests of the gate, and helpers that read a report."""

import numpy as np
import pandas as pd

from tests.frames_for_tests import to_column_dict


def make_orders(row_count, seed):
    rng = np.random.default_rng(seed)
    is_late = rng.random(row_count) < 0.3
    return pd.DataFrame(
        {
            "order_id": [f"o{seed}-{number}" for number in range(row_count)],
            "age": rng.normal(40, 8, row_count).round(),
            "price": rng.lognormal(3 + is_late, 0.8, row_count).round(2),
            "refund": np.where(rng.random(row_count) < 0.05, rng.lognormal(2, 1, row_count), 0),
            "weight": rng.normal(0, 1, row_count),
            "shop": rng.choice(["north", "south", "web"], row_count, p=[0.5, 0.41, 0.09]),
            "status": np.where(is_late, "late", "on time"),
        }
    )


def make_history():
    return make_orders(10_000, 0).assign(night=np.arange(10_000) // 1000)


def make_parcels(day, row_count=600):
    """Return the parcels of the day with index `day`. Day 0 is a Monday."""
    rng = np.random.default_rng(day)
    date = pd.Timestamp("2031-01-06") + pd.Timedelta(days=day)
    kilograms = rng.gamma(4, 0.5, row_count).round(3)
    return pd.DataFrame(
        {
            "day": date,
            "tracking_id": [f"NL{number}X" for number in rng.integers(10**9, 10**10, row_count)],
            "scanned": date + pd.to_timedelta(rng.integers(7 * 3600, 17 * 3600, row_count), "s"),
            "depot": rng.choice([f"depot {index}" for index in range(24)], row_count),
            "service": rng.choice(["standard", "express", "freight"], row_count, p=[0.7, 0.22, 0.08]),
            "kilograms": kilograms,
            "postage": (3 + 2 * kilograms + rng.normal(0, 0.5, row_count)).round(2),
        }
    )


def get_checks(table):
    """Return the (column, check) pairs in the report table `table`."""
    columns = to_column_dict(table)
    return set(zip(columns["column"], columns["check"], strict=True))


def get_failed_columns(report):
    return {column for column, _ in get_checks(report.failures)}


def replace_first(row_count, value, name):
    """Return an argument of `assign` that sets the first `row_count` rows of the column `name` to `value`."""
    return lambda rows: rows[name].mask(rows.index < row_count, value)
