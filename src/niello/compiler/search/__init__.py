"""The search for faster configs, and the perf-db that keeps what it finds."""
