"""Families of random tables that have one population, and families that have several, for measuring `sweep`."""

import numpy as np
import pandas as pd

_WORDS = np.array(["ash", "birch", "cedar", "elm", "fir", "oak", "pine", "yew"])


def make_null_tables(rng, row_count):
    """Return one table of each family by name. Each has dependent or irregular columns, but no clusters."""

    def draw_normal(column_count):
        return rng.normal(size=(row_count, column_count))

    def draw_factor_scores(column_count, correlation):
        return correlation**0.5 * factor + (1 - correlation) ** 0.5 * draw_normal(column_count)

    def draw_curve(*coordinates, noise_sd):
        return np.column_stack(coordinates) + noise_sd * draw_normal(len(coordinates))

    def draw_words(count):
        return rng.choice(_WORDS[:count], row_count)

    factor = draw_normal(1)
    position = rng.random(row_count)
    angle = 2 * np.pi * position
    numbers = pd.DataFrame(draw_factor_scores(3, 0.4)).add_prefix("x")
    amounts = np.exp(3 + 0.6 * draw_factor_scores(3, 0.5))
    city = rng.integers(8, size=row_count)
    two_factor_scores = np.repeat(draw_normal(2), 5, axis=1) + 0.7 * draw_normal(10)
    choice_utilities = 2 * factor[:, :, None] * rng.normal(size=(6, 3)) + rng.gumbel(size=(row_count, 6, 3))
    is_unanswered = (position < 0.3)[:, None] & (np.arange(8) < 5)
    tables = {
        "correlated normal": draw_factor_scores(6, 0.7),
        "uniform square": rng.random((row_count, 2)),
        "one uniform column": position,
        "heavy tails": draw_normal(3) / np.abs(draw_normal(1)),
        "log-normal": np.exp(1.5 * draw_factor_scores(4, 0.5)),
        "proportions": rng.dirichlet([1, 1, 2, 1], row_count),
        "counts": rng.poisson(np.exp(0.8 * factor) * [0.5, 1, 2, 4]),
        "zero-inflated amounts": amounts * (rng.random((row_count, 3)) < 0.6),
        "censored scores": np.clip(draw_factor_scores(4, 0.7), -1, 1),
        "rounded to fives": np.where(position[:, None] < 0.6, (amounts[:, :2] / 5).round() * 5, amounts[:, :2].round()),
        "ratio and total": np.column_stack([amounts, amounts[:, 0] / amounts[:, 1], amounts.sum(axis=1)]),
        "ratings, two factors": np.digitize(two_factor_scores, [-1.5, -0.5, 0.5, 1.5]),
        "ratings, one strong factor": np.digitize(draw_factor_scores(10, 0.8), [-1, -0.3, 0.3, 1]),
        "ratings with a missing block": np.where(is_unanswered, np.nan, draw_factor_scores(8, 0.6).round()),
        "binary items, one factor": draw_factor_scores(12, 0.5) > rng.normal(0, 0.5, 12),
        "binary items, one strong factor": draw_factor_scores(10, 0.75) > 0,
        "nominal items, one factor": _WORDS[choice_utilities.argmax(axis=2)],
        "independent categories": {name: draw_words(count) for name, count in zip("abc", (2, 3, 8), strict=True)},
        "nested categories": numbers.assign(city=_WORDS[city], region=_WORDS[city // 4]),
        "dummy columns": pd.concat([numbers, pd.get_dummies(draw_words(3))], axis=1),
        "binned copy": numbers.assign(band=_WORDS[np.digitize(numbers["x0"], [-0.5, 0.5])]),
        "two binned copies": numbers.assign(is_high=numbers["x0"] > 0, is_low=numbers["x1"] < -0.3),
        "threshold of a sum": numbers.assign(has_passed=numbers.sum(axis=1) > 0),
        "parabola": draw_curve(2 * position - 1, (2 * position - 1) ** 2, noise_sd=0.05),
        "half circle": draw_curve(np.cos(angle / 2), np.sin(angle / 2), noise_sd=0.06),
        "ring": draw_curve(np.cos(angle), np.sin(angle), noise_sd=0.1),
        "sine wave": draw_curve(angle, np.sin(angle), noise_sd=0.15),
        "helix": draw_curve(np.cos(1.5 * angle), np.sin(1.5 * angle), angle / 3, noise_sd=0.1),
        "saturating curve": draw_curve(factor[:, 0], np.tanh(factor[:, 0]), noise_sd=0.1),
        "funnel": np.column_stack([factor, np.exp(factor) * draw_normal(2)]),
        "repeated rows": np.repeat(draw_normal(3)[: row_count // 5], 5, axis=0),
        "embedding": {"embedding": list(draw_normal(40) / np.arange(1, 41) ** 0.5), "source": draw_words(2)},
    }
    return {name: pd.DataFrame(table) for name, table in tables.items()}


def make_clustered_tables(rng, row_count):
    """Return one table of each family by name. Each has clusters that a density valley separates."""

    def draw_normal(column_count):
        return rng.normal(size=(row_count, column_count))

    def draw_items(probabilities):
        return rng.random(probabilities.shape) < probabilities

    half = rng.integers(2, size=(row_count, 1))
    third = rng.integers(3, size=row_count)
    angle = 2 * np.pi * rng.random((row_count, 1))
    circle = np.hstack([np.cos(angle), np.sin(angle)])
    moons = np.hstack([np.cos(angle / 2) + half, (1 - 2 * half) * np.sin(angle / 2) + half / 2])
    usual_codes = (third[:, None] + np.arange(6)) % 3
    is_usual = rng.random((row_count, 6)) < 0.75
    three_blobs = draw_normal(3) + 4 * np.eye(3)[third]
    tables = {
        "two blobs, 4 sd apart": draw_normal(2) + half * [4, 0],
        "one bimodal column of ten": draw_normal(10) + 6 * half * np.eye(10)[0],
        "three blobs and random categories": pd.DataFrame(three_blobs).assign(a=rng.choice(_WORDS[:2], row_count)),
        "three blobs and their label": pd.DataFrame(three_blobs).assign(label=_WORDS[third]),
        "three blobs, 15% missing": np.where(
            rng.random((row_count, 3)) < 0.15, np.nan, 3 * np.eye(3)[third] + three_blobs
        ),
        "three blobs, rounded": (three_blobs + np.eye(3)[third]).round(),
        "4% of the rows far away": draw_normal(5) + 6 * (np.arange(row_count) % 25 == 0)[:, None],
        "concentric rings": circle * (1 + half) + 0.1 * draw_normal(2),
        "two moons": moons + 0.07 * draw_normal(2),
        "parallel bars": draw_normal(2) * [5, 0.3] + half * [0, 2],
        "binary items, two classes": draw_items(np.where(half, 0.8, 0.2) * np.ones(12)),
        "six binary items, two clear classes": draw_items(np.where(half, 0.95, 0.05) * np.ones(6)),
        "ratings, two classes": np.clip(2 + 2 * half + 0.9 * draw_normal(6), 1, 5).round(),
        "nominal items, three classes": _WORDS[np.where(is_usual, usual_codes, rng.integers(3, size=(row_count, 6)))],
        "counts, two classes": rng.poisson(np.where(half, [1, 8, 2, 6], [6, 1, 7, 1])),
        "embedding, five topics": {
            "embedding": list(draw_normal(48) + draw_normal(48)[rng.integers(5, size=row_count)])
        },
    }
    return {name: pd.DataFrame(table) for name, table in tables.items()}
