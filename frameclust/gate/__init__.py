"""The quality gate: reduce each batch to a profile, and compare every statistic with its own history."""
