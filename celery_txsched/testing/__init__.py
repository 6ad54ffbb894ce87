"""The ``txsched`` pytest fixture. Pytest imports this package in every run, so it imports nothing."""
