"""The ``celery txsched`` command."""

import click

# The celery command imports this entry point for every verb, which is how workers get their guard.
import celery_txsched.worker  # noqa: F401


@click.group()
def txsched() -> None:
    """See and operate schedules."""
