"""A release's directory: its store and messages in ``redis.json``, and its ``export.jsonl``."""

import json
from base64 import b64decode, b64encode
from pathlib import Path

from celery_txsched.importers.export import Export
from tests.importers.conftest import imported

SOURCES = ["redis", "export"]


def directory_of(release):
    return Path(__file__).with_name("release_" + release.replace(".", "_"))


def queue_key(world, queue):
    return world.app.conf.broker_transport_options["global_keyprefix"] + queue


def export_of(world):
    """Without the schedules that are damaged."""
    export = Export(world.store)
    lines = [line for line in export.lines() if isinstance(line, bytes)]
    return b"".join([export.header(), *export.calendars_and_limits(), *lines])


def lines_of(export):
    """By the name of each schedule, calendar and limit."""
    lines = map(json.loads, export.splitlines()[1:])
    return {line.get("id") or line.get("calendar") or line["limit"]: line for line in lines}


def _text(name):
    return name.decode(errors="surrogateescape")


def _bytes(name):
    return name.encode(errors="surrogateescape")


def _dumped(client, key):
    """Bytes are in Base64, except in names and messages."""
    kind = client.type(key).decode()
    if kind == "string":
        return {kind: b64encode(client.get(key)).decode()}
    if kind == "list":
        return {kind: [b64encode(each).decode() for each in client.lrange(key, 0, -1)]}
    if kind == "hash":
        return {kind: {_text(name): b64encode(value).decode() for name, value in client.hgetall(key).items()}}
    if kind == "set":
        return {kind: sorted(map(_text, client.smembers(key)))}
    return {kind: {_text(name): score for name, score in client.zrange(key, 0, -1, withscores=True)}}


def _restore(client, key, dumped):
    ((kind, value),) = dumped.items()
    if kind == "string":
        client.set(key, b64decode(value))
    elif kind == "list":
        client.rpush(key, *map(b64decode, value))
    elif kind == "hash":
        client.hset(key, mapping={_bytes(name): b64decode(each) for name, each in value.items()})
    elif kind == "set":
        client.sadd(key, *map(_bytes, value))
    else:
        client.zadd(key, {_bytes(name): score for name, score in value.items()})


def _message_without_host(text):
    message = json.loads(text)
    message["headers"]["origin"] = "beat1"
    message["properties"].pop("origin", None)
    return message


def save(world, queues, directory):
    client, namespace = world.redis, f"{world.store.settings.namespace}:"
    keys = [key.decode() for key in sorted(client.keys(f"{namespace}*")) if b"}:r:" not in key]
    stored = {
        "now": world.now.isoformat(),
        "keys": {key.removeprefix(namespace): _dumped(client, key) for key in keys},
        "queues": {
            name: list(map(_message_without_host, client.lrange(queue_key(world, name), 0, -1))) for name in queues
        },
    }
    (directory / "redis.json").write_text(json.dumps(stored, indent=1) + "\n")
    (directory / "export.jsonl").write_bytes(export_of(world))


class Snapshot:
    def __init__(self, release):
        self.directory = directory_of(release)
        stored = json.loads((self.directory / "redis.json").read_bytes())
        self.now, self.keys, self.queues = stored["now"], stored["keys"], stored["queues"]
        self.export = (self.directory / "export.jsonl").read_bytes()
        self.lines = lines_of(self.export)

    def load(self, world, source):
        """The store, from its keys or from its export, with the messages that were in flight."""
        world.now, world.leaks_on_purpose = self.now, True
        if source == "redis":
            for name, dumped in self.keys.items():
                _restore(world.redis, f"{world.store.settings.namespace}:{name}", dumped)
        else:
            imported(world, self.export)
        for queue, messages in self.queues.items():
            world.redis.rpush(queue_key(world, queue), *map(json.dumps, messages))
        return world

    def carry_on(self, world):
        """Each message in flight arrives twice, and 150 s pass."""
        world.beat.keep_house()
        for message in self.take(world) * 2:
            world.deliver(message)
        for _ in range(30):
            world.beat.keep_house()
            world.run(5, lambda: self.work(world))

    def take(self, world):
        return [message for queue in self.queues for message in world.take(queue)]

    def work(self, world):
        """As `World.work`, in each of its queues."""
        world.fire()
        while messages := self.take(world):
            for message in messages:
                world.deliver(message)
            world.fire()

    def lines_now(self, world):
        """What this release exports, without the keys that it has added."""
        return _known_part(lines_of(export_of(world)), self.lines)


def _known_part(now, then):
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: _known_part(value, then[key]) for key, value in now.items() if key in then}
    if isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        return list(map(_known_part, now, then))
    return now


def standing(world):
    """Each schedule's state, and its runs, oldest first."""
    found = {}
    for schedule in world.schedules.find(all_tenants=True):
        runs = world.schedules.tenant(schedule.tenant).history(schedule.id)
        found[schedule.id] = (schedule.state, [run.status for run in reversed(runs)])
    return found


def started(world):
    """The first argument of each start, sorted."""
    return sorted(ran.args[0] if ran.args else "triggered" for ran in world.ran)
