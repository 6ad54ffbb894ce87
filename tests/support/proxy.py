"""A TCP proxy on loopback that breaks connections on request."""

import contextlib
import socket
import threading
import time


class Proxy:
    """Forwards ``.port`` to a port on loopback. ``target_port`` and ``delay`` may be changed at any time."""

    def __init__(self, target_port):
        self.target_port = target_port
        # Seconds for which each read is held, both ways.
        self.delay = 0
        self.accepted = 0
        self.swallowed = threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._flowing = threading.Event()
        self._flowing.set()
        self._lock = threading.Lock()
        self._pairs = set()
        self._trap = None
        self._closed = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *exc_info):
        self._closed = True
        # Closing a listening socket does not wake its accept() everywhere.
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._acceptor.join()
        self._listener.close()
        self.cut()
        self.resume()

    @property
    def connections(self):
        return len(self._pairs)

    def cut(self):
        """Close every open connection. New ones are still accepted."""
        for pair in list(self._pairs):
            pair.cut()

    def stall(self):
        """Hold all bytes, both ways and on new connections too, until ``resume``."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def silence(self):
        """Drop all bytes of the open connections for good, as a firewall that forgot them would."""
        for pair in list(self._pairs):
            pair.silent = True

    def swallow_next_reply(self, after=b"", *, cut=True):
        """Deliver the next request that contains ``after``, drop its reply, and set ``swallowed``.

        That connection is then cut, or with ``cut=False`` stays open and silent.
        """
        self.swallowed.clear()
        self._trap = (after, cut)

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            if self._closed:
                client.close()
                return
            self.accepted += 1
            try:
                server = socket.create_connection(("127.0.0.1", self.target_port))
            except OSError:
                client.close()
                continue
            pair = _Pair(client, server)
            self._pairs.add(pair)
            threading.Thread(target=self._serve, args=[pair], daemon=True).start()

    def _serve(self, pair):
        replies = threading.Thread(target=self._pump, args=[pair, pair.server, self._reply], daemon=True)
        replies.start()
        self._pump(pair, pair.client, self._request)
        replies.join()
        self._pairs.discard(pair)
        pair.client.close()
        pair.server.close()

    def _pump(self, pair, source, forward):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if self.delay:
                    time.sleep(self.delay)
                self._flowing.wait()
                if not pair.silent:
                    forward(pair, data)
        pair.cut()

    def _request(self, pair, data):
        with self._lock:
            if self._trap:
                wanted, cut = self._trap
                seen = pair.tail + data  # The bytes may straddle two reads.
                pair.tail = seen[-len(wanted) :] if wanted else b""
                if wanted in seen:
                    self._trap, pair.tail, pair.doom = None, b"", "cut" if cut else "silence"
        pair.server.sendall(data)

    def _reply(self, pair, data):
        if not pair.doom:
            pair.client.sendall(data)
            return
        pair.silent = True
        self.swallowed.set()
        if pair.doom == "cut":
            pair.cut()


class _Pair:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.silent = False
        self.doom = None
        self.tail = b""
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def cut(self):
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
