"""Importing this module guards every worker that then starts in this process. It loads little."""

from typing import Any

from celery import signals

from celery_txsched.censor import censor_settings


def _guard_worker(sender: Any, **_: Any) -> None:
    from celery_txsched.worker.install import install_in_worker

    install_in_worker(sender)


def _guard_child(**_: Any) -> None:
    from celery_txsched.worker.install import install_in_child

    install_in_child()


censor_settings()
signals.worker_init.connect(_guard_worker, weak=False)
signals.worker_process_init.connect(_guard_child, weak=False)
