"""The hardware and the versions that a figure was measured on."""

import os
import platform
import subprocess
from pathlib import Path

import psutil

from tests.support.deployments import PlainRedis

_PACKAGES = "celery-txsched", "celery", "kombu", "redis", "hiredis", "celery-redbeat", "django-celery-beat", "django"
_PRINT_VERSIONS = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"


def versions_in(python: str, *packages: str) -> str:
    versions = subprocess.check_output([python, "-c", _PRINT_VERSIONS, *packages], text=True).split()
    names = ["redis-py" if package == "redis" else package for package in packages]
    return ", ".join(f"{name} {version}" for name, version in zip(names, versions, strict=True))


def describe(python: str) -> str:
    with PlainRedis() as server:
        info = server.info("server")
    store = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {info['redis_version']}"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (
        f"{cores} cores of {_processor()}, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}; "
        f"{store}, Python {platform.python_version()}, {versions_in(python, *_PACKAGES)}"
    )


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
