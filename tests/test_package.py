import subprocess
import sys


def test_the_rules_load_neither_celery_nor_redis():
    code = "import sys; from celery_txsched.rules import *; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "celery_txsched.rules.schedule" in loaded
    assert not {"celery", "kombu", "redis"} & set(loaded)
