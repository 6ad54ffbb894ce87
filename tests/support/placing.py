"""One-shots that are due at once, each named by a letter that is also its argument."""


def place(world, *names, **options):
    for name in names:
        world.schedules.once(name, world.job.s(name).set(**options), after=0)


def attempts(world, names):
    return [world.schedules.get(name).attempt for name in names]


def ran(world):
    return "".join(sorted(each.args[0] for each in world.ran))
