"""Metrics as immutable values. Each defines an encoding of the rows and a Minkowski distance between encoded rows."""
