"""The statistics from which indices and reports are computed. Each is a function of a `Dataset`."""
