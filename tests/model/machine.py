"""What the stateful tests share: two beats that die and stall, and a broker that loses, repeats and reorders."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from tests.support.world import World, kill

EXAMPLES = int(os.environ.get("TXSCHED_MODEL_EXAMPLES", "40"))
choices = st.integers(0, 59)


class Machine(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        self.world, self.schedules = world, world.schedules
        self.beats = [world.new_beat(), world.new_beat()]
        self.messages, self.running = [], []
        world.announce_worker()

    @rule(seconds=st.sampled_from([0.001, 1, 5, 7, 31, 61, 700]))
    def advance(self, seconds):
        self.world.advance(seconds)

    @rule(beat=st.integers(0, 1), deliver=st.booleans())
    def calm_pass(self, beat, deliver):
        self.beats[beat].one_pass()
        self.collect()
        if deliver and self.messages:
            self.deliver(-1, keep_a_copy=True)

    @rule(
        moment=st.sampled_from(["after_claim", "before_publish", "after_publish"]),
        trouble=st.sampled_from(["dies", "stalls", "refused", "changed", "delivered", "finished"]),
        choice=choices,
    )
    def troubled_pass(self, moment, trouble, choice):
        beat, other = self.beats

        def happen():
            self.collect()
            if trouble == "dies":
                kill()
            elif trouble == "stalls":
                self.world.advance(6)
                other.one_pass()
            elif trouble == "changed":
                self.change_in_mid_pass(choice)
            elif trouble != "refused" and self.messages:
                self.deliver(-1, keep_a_copy=True)
                if trouble == "finished" and self.running:
                    self.finish(-1, choice)

        beat.refusal = "down" if trouble == "refused" else None
        setattr(beat, moment, happen)
        beat.one_pass()
        setattr(beat, moment, None)
        beat.refusal = None
        self.collect()

    @precondition(lambda self: self.messages)
    @rule(index=choices, keep_a_copy=st.booleans())
    def deliver(self, index, keep_a_copy):
        index %= len(self.messages)
        open_run = self.world.begin(self.messages[index] if keep_a_copy else self.messages.pop(index))
        if open_run.has_started:
            self.running.append((open_run, self.world.ran[-1]))
            self.on_start(self.world.ran[-1])

    @precondition(lambda self: self.messages)
    @rule(index=choices)
    def lose_a_message(self, index):
        self.messages.pop(index % len(self.messages))

    @precondition(lambda self: self.running)
    @rule(index=choices, choice=choices)
    def finish(self, index, choice):
        open_run, ran = self.running.pop(index % len(self.running))
        open_run.end(self.ending(ran, choice))
        self.on_end(ran)

    def ending(self, ran, choice):
        return RuntimeError() if choice % 2 else None

    def collect(self):
        self.messages += self.world.take()

    def let_time_pass(self, seconds):
        """With healthy beats, broker and workers."""

        def work():
            while True:
                while self.running:
                    self.finish(0, 0)
                self.beats[1].fire_all()
                self.collect()
                if not self.messages:
                    return
                while self.messages:
                    self.deliver(0, keep_a_copy=False)

        self.world.run(seconds, work)

    def teardown(self):
        try:
            self.check_that_nothing_is_lost()
            self.world.check_for_leaks()
        finally:
            self.world.close()


def run(machine, server, **conf):
    seeded = settings(
        derandomize=True,
        database=None,
        max_examples=EXAMPLES,
        stateful_step_count=40,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: machine(World(server.url, **conf)), settings=seeded)
