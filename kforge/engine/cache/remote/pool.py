"""Threads that make requests, and a watchdog that bounds how long anyone waits for them.

Callers never block in a socket or a file system themselves, so one mechanism covers a server that
hangs, one that trickles, a dead network mount and Ctrl-C: `stop` fails every request at once.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from kforge.engine.cache.remote.transport import Fatal, RemoteError, Transient

T = TypeVar("T")

_RETRY_DELAYS = (0.1, 0.3, 0.9)
_SLOWEST_BYTES_PER_SECOND = 100_000
_GRACE = 1 / 30  # the part of the timeout that a request may take without being late
_TICK_SECONDS = 0.1
_FORGIVEN_SECONDS = 0.05  # by each punctual request, so that a long build survives hiccups


class Stopped(RemoteError):
    """The pool was closed, or gave up on the server and has said why."""


class Clock:
    """When one request becomes late. Moving data buys it time."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._due = time.monotonic() + timeout * _GRACE

    @property
    def late(self) -> bool:
        return time.monotonic() > self._due

    def allow(self, size: int) -> None:
        earned = self._due + size / _SLOWEST_BYTES_PER_SECOND
        self._due = min(earned, time.monotonic() + self._timeout)

    def pace(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.allow(len(chunk))
            yield chunk


class Pool:
    """Gives up on the server after a fatal error, or `timeout` seconds with a request late."""

    def __init__(self, threads: int, timeout: float, on_give_up: Callable[[str], None]) -> None:
        self._most_threads = threads
        self._timeout = timeout
        self._on_give_up = on_give_up
        self._queue: SimpleQueue[tuple[Callable[[Clock], Any], Future[Any]] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._pending: set[Future[Any]] = set()
        self._running: set[Clock] = set()
        self._lag = 0.0
        self.stopped = threading.Event()
        start_thread(self._watch)

    def submit(self, request: Callable[[Clock], T]) -> Future[T]:
        """Run the request, and again after a transient error. It fails with a RemoteError."""
        future: Future[T] = Future()
        with self._lock:
            if self.stopped.is_set():
                future.set_exception(Stopped())
                return future
            self._pending.add(future)
            self._queue.put((request, future))
            if self._threads < min(len(self._pending), self._most_threads):
                self._threads += 1
                start_thread(self._work)
        return future

    def give_up(self, reason: str) -> None:
        if not self.stopped.is_set():
            self._on_give_up(reason)
            self.stop()

    def stop(self) -> None:
        with self._lock:
            self.stopped.set()
            abandoned, self._pending = self._pending, set()
            for _ in range(self._threads):
                self._queue.put(None)
        for future in abandoned:
            future.set_exception(Stopped())

    def _work(self) -> None:
        while (item := self._queue.get()) and not self.stopped.is_set():
            request, future = item
            clock = Clock(self._timeout)
            with self._lock:
                self._running.add(clock)
            value, failure = None, None
            try:
                value = self._persist(request, clock)
            except (Transient, Fatal) as error:
                self.give_up(str(error))
            except RemoteError as error:
                failure = error
            except Exception as error:  # whatever a server provokes, the build goes on
                self.give_up(f"unexpected {type(error).__name__}: {error}")
            if not self._retire(future, clock):
                return
            if failure:
                future.set_exception(failure)
            else:
                future.set_result(value)

    def _persist(self, request: Callable[[Clock], T], clock: Clock) -> T:
        for delay in _RETRY_DELAYS:
            try:
                return request(clock)
            except Transient:
                if self.stopped.wait(delay):
                    raise
        return request(clock)

    def _retire(self, future: Future[Any], clock: Clock) -> bool:
        """Whether the future is still ours to settle."""
        with self._lock:
            self._running.discard(clock)
            self._pending.discard(future)
            if not clock.late:
                self._lag = max(0.0, self._lag - _FORGIVEN_SECONDS)
            return not self.stopped.is_set()

    def _watch(self) -> None:
        # Counting ticks rather than reading a clock excuses the time spent suspended.
        while not self.stopped.wait(_TICK_SECONDS):
            with self._lock:
                if any(clock.late for clock in self._running):
                    self._lag += _TICK_SECONDS
            if self._lag >= self._timeout:
                self.give_up(f"too slow (kept the build waiting for {self._timeout:g} s)")


def start_thread(target: Callable[[], None]) -> threading.Thread:
    """A daemon, unlike ThreadPoolExecutor's, so that a stuck request cannot hold up the exit."""
    thread = threading.Thread(target=target, name="remote", daemon=True)
    thread.start()
    return thread
