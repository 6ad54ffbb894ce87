"""Stand-ins for pytest-celery's Docker containers, so that its nodes drive local processes."""

import signal

import celery


class RedisContainer:
    """One database of a `RedisServer`, for a broker node or a backend node."""

    def __init__(self, server, database):
        self._server = server
        self.name = self.id = f"redis-{server.port}"
        self.status = "running"
        url = f"redis://127.0.0.1:{server.port}/{database}"
        self.celeryconfig = {"url": url, "host_url": url, "hostname": "127.0.0.1", "port": server.port}

    def ready(self):
        return self.status == "running"

    def kill(self, signal="SIGKILL"):
        if _signal_named(signal).name == "SIGKILL":
            self._server.kill()
        else:
            self._server.stop()
        self.status = "exited"

    def restart(self, timeout=None):
        if self.ready():
            self._server.restart()
        else:
            self._server.start()
        self.status = "running"

    def reload(self):
        """There is no daemon to ask for news."""


class WorkerContainer:
    """A worker's `Process`, for a worker node."""

    id = "localhost"

    def __init__(self, process):
        self.process = process
        self.name = process.name

    @property
    def status(self):
        return "running" if self.process.running else "exited"

    def ready(self):
        return self.process.wait_ready().running

    def logs(self):
        return self.process.logs(all_starts=True)

    def kill(self, signal="SIGKILL"):
        number = _signal_named(signal)
        if number.name == "SIGKILL":
            self.process.kill()
        else:
            self.process.send_signal(number)

    def restart(self, timeout=None):
        self.process.terminate()
        self.process.start()

    def reload(self):
        """There is no daemon to ask for news."""

    def version(self):
        return celery.__version__

    def worker_name(self):
        return self.name

    def worker_queue(self):
        return "celery"


def _signal_named(name):
    return signal.Signals[name] if isinstance(name, str) else signal.Signals(name)
