"""One execution on a cluster, followed from the request to the response."""

from __future__ import annotations

import codecs
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from kforge.engine.cache.digest import Digest
from kforge.engine.cache.remote.channel import REAPI, Channel
from kforge.engine.cache.remote.messages import Message, digest_to_message, parse, pb
from kforge.engine.cache.remote.pool import start_thread
from kforge.engine.cache.remote.reapi import GrpcTransport
from kforge.engine.cache.remote.transport import RemoteError, Transient

_QUEUED = 2  # ExecutionStage.QUEUED
_RECONNECT_DELAYS = (0.1, 0.3, 0.9)
_LAST_OUTPUT_SECONDS = 1.0


class Operation:
    """Runs in a thread of its own. `response` gets the ExecuteResponse, or a RemoteError."""

    def __init__(
        self, channel: Channel, action: Digest, *, fresh: bool, on_output: Callable[[str], None]
    ) -> None:
        self.response: Future[Message] = Future()
        self.queued = False
        self._channel = channel
        self._on_output = on_output
        self._name = ""
        self._speaking = threading.Lock()
        self._streams: dict[str, threading.Thread] = {}
        self._request = pb.ExecuteRequest(
            instance_name=channel.instance,
            action_digest=digest_to_message(action),
            skip_cache_lookup=fresh,
        )
        start_thread(self._run)

    def cancel(self) -> None:
        """Ask the server to stop. Dropping the connection alone leaves the action running."""
        if self._name and not self.response.done():
            request = pb.CancelOperationRequest(name=self._name)
            with suppress(RemoteError):
                self._channel.call(
                    "/google.longrunning.Operations/CancelOperation", request, pb.Empty
                )

    def _run(self) -> None:
        try:
            response = self._follow()
        except RemoteError as error:
            self.response.set_exception(error)
            return
        for stream in self._streams.values():
            stream.join(_LAST_OUTPUT_SECONDS)
        self.response.set_result(response)

    def _follow(self) -> Message:
        """Proxies cut long calls, so a broken stream is picked up again by the operation's name."""
        delays = iter(_RECONNECT_DELAYS)
        while True:
            method, request = "Execute", self._request
            if self._name:
                method, request = "WaitExecution", pb.WaitExecutionRequest(name=self._name)
            failure = Transient("the server ended the call before the action was done")
            try:
                for update in self._channel.receive(
                    f"{REAPI}Execution/{method}", request, pb.Operation
                ):
                    if update.done:
                        return _response_of(update)
                    self._note(update)
                    if self._name:
                        delays = iter(_RECONNECT_DELAYS)
            except Transient as error:
                failure = error
            if (delay := next(delays, None)) is None:
                raise failure
            time.sleep(delay)

    def _note(self, update: Message) -> None:
        self._name = update.name
        progress = parse(pb.ExecuteOperationMetadata, update.metadata.value)
        self.queued = progress.stage == _QUEUED
        for name in (progress.stdout_stream_name, progress.stderr_stream_name):
            if name and name not in self._streams:
                self._streams[name] = start_thread(partial(self._relay, name))

    def _relay(self, stream: str) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        with suppress(RemoteError):  # the result holds the whole output anyway
            for chunk in GrpcTransport(self._channel).read_stream(stream):
                if self.response.done():
                    return
                if text := decoder.decode(chunk):
                    with self._speaking:
                        self._on_output(text)


def _response_of(operation: Message) -> Message:
    if operation.error.code:
        return pb.ExecuteResponse(status=operation.error)
    return parse(pb.ExecuteResponse, operation.response.value)
