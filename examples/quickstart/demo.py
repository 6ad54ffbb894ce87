"""Runs app.py with two beats and a worker on a private Redis, mistreats them, and counts the runs."""

import os
import signal
import sys
import time
from datetime import datetime, timedelta, timezone
from tempfile import TemporaryDirectory

from fleet import Fleet
from redis import Redis
from rich.console import Console
from rich.table import Table
from rich.text import Text
from tally import due_slots, read_runs, tally

from celery_txsched import Schedules
from celery_txsched.testing.server import RedisServer

QUEUE = "celery"
PATIENCE_SECONDS = 30
console = Console(highlight=False, markup=False, soft_wrap=True)


class Stuck(Exception):
    """The demo cannot go on."""


def now():
    return datetime.now(timezone.utc)


def clock(instant):
    return instant.astimezone().strftime("%H:%M:%S")


def say(verb, style, text):
    console.print(Text.assemble((clock(now()), "dim"), "  ", (f"{verb:<9}", style), text))


class Demo:
    def __init__(self, app, broker, fleet):
        self.schedules = Schedules(app)
        self.period = timedelta(seconds=app.conf.beat_schedule["tick"]["schedule"])
        self.broker = broker
        self.fleet = fleet
        self.runs = []
        self.first_slot = None

    def play(self):
        message = self.start()
        self.wait_for_runs(1)
        self.deliver_again(message)
        self.wait_for_runs(1)
        self.kill_a_beat()
        self.wait_for_runs(2)
        paused_at, resumed_at = self.pause_and_resume()
        self.wait_for_runs(2)
        slots = due_slots(self.first_slot, self.period, until=now(), paused_at=paused_at, resumed_at=resumed_at)
        return tally(slots, self.runs)

    def start(self):
        """Start everything, and return a copy of the first message."""
        for name in ("beat 1", "beat 2"):
            self.fleet.start(name, "beat")
            say("start", "bold cyan", f"{name}, pid {self.fleet.running[name].pid}")
        self.first_slot = self.wait(lambda: self.schedules.get("tick"), "the schedule").next_due_at
        # The worker comes last, so that the first message is still in the queue to be copied.
        message = self.wait(lambda: self.broker.lindex(QUEUE, -1), "the first message")
        self.fleet.start("worker", "worker", "--concurrency=1", "--without-mingle", "--without-gossip")
        say("start", "bold cyan", "a worker")
        self.wait(lambda: self.runs, "the first run")
        self.first_slot = min(self.first_slot, self.runs[0].due_at)
        return message

    def deliver_again(self, message):
        key = self.runs[0].key
        say("repeat", "bold yellow", f"the message of run {key[:8]} goes into the queue a second time")
        self.broker.lpush(QUEUE, message)
        self.wait(lambda: self.fleet.log("worker").count(f"[{key}] received") >= 2, "the second delivery")
        say("repeat", "bold yellow", "the worker has received it twice")

    def kill_a_beat(self):
        latest = self.runs[-1].beat
        name = max(("beat 1", "beat 2"), key=lambda name: str(self.fleet.running[name].pid) in latest)
        say("kill -9", "bold red", f"{name}, pid {self.fleet.running[name].pid}")
        self.fleet.kill(name)

    def pause_and_resume(self):
        self.schedules.pause("tick", note="the demo")
        paused_at = now()
        say("pause", "bold magenta", "two slots go by, and will not be made up for")
        self.wait(lambda: now() > paused_at + 2 * self.period and self.between_slots(), "the pause to end")
        resumed_at = now()
        schedule = self.schedules.resume("tick")
        say("resume", "bold magenta", f"next due at {clock(schedule.next_due_at)}")
        return paused_at, resumed_at

    def wait_for_runs(self, count):
        """Wait for further runs, and then for a moment with nothing in flight.

        A slot that a pause withdraws, or that falls behind a dead beat's claim, is rightly never run.
        Acting between slots keeps the sum simple: every slot outside the pause must run.
        """
        target = len(self.runs) + count

        def caught_up():
            return len(self.runs) >= target and now() - self.runs[-1].due_at < self.period

        def committed():
            return self.schedules.get("tick").next_due_at > now()

        self.wait(lambda: caught_up() and committed() and self.between_slots(), "the next run")

    def between_slots(self):
        return 0.1 < (now() - self.first_slot) % self.period / self.period < 0.6

    def wait(self, condition, what):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            self.show_new_runs()
            if result := condition():
                return result
            if crashed := self.fleet.crashed():
                raise Stuck(f"{crashed[0]} exited.")
            if time.monotonic() > deadline:
                raise Stuck(f"Waited {PATIENCE_SECONDS} s in vain for {what}.")
            time.sleep(0.05)

    def show_new_runs(self):
        for run in read_runs(self.fleet.directory / "runs.log")[len(self.runs) :]:
            self.runs.append(run)
            say("ran", "green", f"tick {run.key[:8]}, due {clock(run.due_at)}, fired by {run.beat}")


def show_counts(counts):
    table = Table(*counts._fields)
    table.add_row(*map(str, counts))
    console.print("\nCounted from what the task itself wrote down:", table)
    if counts.clean:
        console.print("Every slot that was due ran, and none ran twice.", style="bold green")
    else:
        console.print("The runs do not match the slots that were due.", style="bold red")


def show_logs(fleet):
    for name in fleet.running:
        console.rule(name)
        console.print("\n".join(fleet.log(name).splitlines()[-30:]))


def main():
    # Leave through the `with` block below, so that no process stays behind.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    # Keep clear of any real broker or backend that this shell is set up for.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]

    with RedisServer() as server, TemporaryDirectory() as directory, Fleet(directory) as fleet:
        os.environ["CELERY_BROKER_URL"] = server.url
        from app import app

        demo = Demo(app, Redis.from_url(server.url), fleet)
        console.print(f"One task, due every {demo.period.seconds} seconds, on {server.url}\n", style="bold")
        try:
            counts = demo.play()
        except Stuck as error:
            show_logs(fleet)
            console.print(str(error), style="bold red")
            return 1
        if not counts.clean:
            show_logs(fleet)
        show_counts(counts)
        return 0 if counts.clean else 1


if __name__ == "__main__":
    sys.exit(main())
