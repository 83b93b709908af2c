"""The lowest layer: errors, settings, the thread pool, memory limits and serialization."""
