"""Servers that misbehave on request, in ways that real ones cannot be made to."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

from kforge.engine.cache.remote.messages import pb


def eventually(condition):
    """Wait for something that another process does. The limit only ends a test that has failed."""
    for _ in range(2400):
        if value := condition():
            return value
        time.sleep(0.05)
    raise AssertionError("it never happened")


def running(name="op", **metadata):
    value = pb.ExecuteOperationMetadata(**metadata).SerializeToString()
    return pb.Operation(name=name, metadata={"value": value})


def finished(**response):
    value = pb.ExecuteResponse(**response).SerializeToString()
    return pb.Operation(name="op", done=True, response={"value": value})


class RawHttp:
    """Answers every GET with the pieces that `answer(path)` yields, status line included."""

    def __init__(self, _folder, answer):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(OSError):
                    for piece in answer(self.path):
                        self.wfile.write(piece)

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()


class Intercept(grpc.GenericRpcHandler):
    """Stands before a real gRPC server. `script[method]` holds stand-ins for its next calls.

    A stand-in takes the serialised request and the context, and yields messages.
    """

    def __init__(self, _folder, server, **script):
        self.script = script
        self.calls = []
        self.upstream = grpc.insecure_channel(f"127.0.0.1:{server.port}")
        self.server = grpc.server(ThreadPoolExecutor(16), handlers=[self])
        self.url = f"grpc://127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def requests(self, method):
        return [request for name, request in self.calls if name == method]

    def service(self, details):
        name = details.method.rpartition("/")[2]

        # On the wire, every kind of call is a stream in each direction.
        def handle(stream, context):
            requests = list(stream)
            self.calls.append((name, requests[0]))
            if self.script.get(name):
                for reply in self.script[name].pop(0)(requests[0], context) or ():
                    yield reply.SerializeToString()
                return
            try:
                yield from self.upstream.stream_stream(details.method)(iter(requests))
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(handle)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.stop(None)
        self.upstream.close()
