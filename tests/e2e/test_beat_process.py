"""What only a real `celery beat` shows."""

from tests.support.redis_alone import PlainRedis

SHOP = """
from celery import shared_task
from celery_txsched import periodic

@periodic(every=3600, initial_delay=0)
@shared_task
def restock():
    pass
"""
# Root may write anywhere, whatever the modes say, so the process reports on itself.
WATCH_WRITES = """
import os, sys

def watch(event, args):
    is_write = event == "open" and isinstance(args[0], str) and args[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
    if (is_write or event in ("os.mkdir", "sqlite3.connect")) and args[0] != os.devnull:
        os.write(2, f"<wrote {args[0]}>\\n".encode())

sys.dont_write_bytecode = True
sys.addaudithook(watch)
"""


def sent(server, queue="celery"):
    return server.call("LLEN", queue)


def test_beat_finds_declarations_in_any_import_order_writes_no_file_and_stops_cleanly(project):
    files = {"early.py": SHOP, "shop/__init__.py": "", "shop/tasks.py": SHOP}
    source = WATCH_WRITES + "app.autodiscover_tasks(['shop'])\n"
    app = project.write_app(source, files=files)
    tasks = app.directory / "tasks.py"
    tasks.write_text("import early\n" + tasks.read_text())
    beat = app.beat()
    for name in ("early.restock", "shop.tasks.restock"):
        beat.wait_for_log(f"Sending due task '{name}'")
    assert beat.terminate() == 0
    assert "<wrote" not in beat.logs() and "Traceback" not in beat.logs()
    assert list(beat.cwd.iterdir()) == []


def test_beat_outlasts_its_broker_and_never_needs_the_result_backend(project, private_redis):
    with PlainRedis() as broker, PlainRedis() as backend:
        backend.freeze()
        broker.kill()
        app = project.write_app(
            broker_url=broker.url,
            txsched_url=private_redis.url,
            result_backend=backend.url,
            txsched_retry_base=0.2,
            txsched_retry_max=0.2,
            beat_schedule={"noon": {"task": "report", "schedule": 0.5, "options": {"countdown": 1}}},
        )
        beat = app.beat()
        beat.wait_for_log("was refused")
        key = beat.logs().split("Sending due task 'noon' (report) as ")[1].split()[0]
        broker.start()
        beat.wait_for_log("The broker is back")
        project.wait_until(lambda: sent(broker) >= 2, "two messages")
        assert key.encode() in broker.call("LINDEX", "celery", -1)
        assert beat.logs().count("The broker is down (") == 1

        broker.freeze()
        beat.wait_for_log("The broker is down (", 2)
        assert beat.terminate() == 0


def test_a_beat_that_lacks_a_declaration_does_not_starve_it(project):
    old = project.write_app()
    new = project.write_app(
        """
        from celery.beat import BeatLazyFunc
        app.conf.beat_schedule = {"lazy": {"task": "report", "schedule": 0.2, "args": [BeatLazyFunc(int)]}}
        """
    )
    lacking, having = old.beat(wait=False), new.beat(wait=False)
    project.wait_ready()
    before = having.logs().count("Sending due task 'lazy'")
    having.wait_for_log("Sending due task 'lazy'", before + 8)
    assert "Sending due task" not in lacking.logs()
    assert "refused" not in lacking.logs() + having.logs()
