"""Drives the remote clients as the engine does, for faults that a whole build would make slow."""

import functools

from kforge.engine.cache.digest import digest_of
from kforge.engine.cache.disk import DiskCache
from kforge.engine.cache.protocol import ActionResult, Blob, RemoteCommand
from kforge.engine.cache.remote import RemoteOptions, open_cache, open_executor


def outputs(workspace):
    root = workspace.path / "kforge-bin"
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def key_of(name):
    return digest_of(name.encode())


class Client:
    def __init__(self, folder, **options):
        self.options = RemoteOptions(**options)
        self.warnings = []
        self.store = DiskCache(str(folder), self.warnings.append)
        self.streamed = []

    @functools.cached_property
    def cache(self):
        return open_cache(self.options, self.store, self.warnings.append)

    @functools.cached_property
    def executor(self):
        return open_executor(self.options, self.store, self.warnings.append)

    @property
    def warning(self):
        (only,) = self.warnings
        return only

    def add(self, content, executable=False):
        assert self.store.put_blob(digest_of(content), [content])
        return Blob(digest_of(content), executable)

    def read(self, blob):
        with open(self.store.blob_path(blob.digest), "rb") as file:
            return file.read()

    def put(self, name, files, log=""):
        """Upload a result, and wait until it has been sent."""
        result = ActionResult({path: self.add(content) for path, content in files.items()}, log)
        self.cache.upload(key_of(name), result, [name.encode()])
        self.flush()
        return self

    def flush(self):
        self.cache.close(wait=True)
        del self.cache

    def get(self, name, paths):
        """The contents of a result's outputs, or None for a miss."""
        if not (result := self.cache.lookup(key_of(name), paths)):
            return None
        digests = [blob.digest for blob in result.outputs.values()]
        self.cache.download(digests)
        if not all(map(self.store.has_blob, digests)):
            return None
        return {path: self.read(blob) for path, blob in result.outputs.items()}

    def execute(
        self, script, outputs=("out",), files=None, symlinks=None, trees=None, timeout=None
    ):
        inputs = {}
        for path, content in (files or {}).items():
            blob = self.add(content, executable=content.startswith(b"#!"))
            inputs[path] = (blob, self.store.blob_path(blob.digest))
        command = RemoteCommand(
            argv=["/bin/sh", "-c", script],
            env={"PATH": "/usr/bin:/bin", "PWD": "/proc/self/cwd", "TMPDIR": ".tmp"},
            outputs=outputs,
            files=inputs,
            symlinks=symlinks or {},
            trees=trees or {},
            timeout=timeout,
        )
        return self.executor.execute(command, self.streamed.append)

    def output(self, script, **command):
        """What a script, run remotely, wrote to the file `out`."""
        outcome = self.execute(script, **command)
        assert outcome and outcome.exit_code == 0, (outcome, self.warnings)
        return self.read(outcome.result.outputs["out"])

    def close(self):
        if "cache" in vars(self):
            self.cache.close(wait=False)
        if "executor" in vars(self):
            self.executor.close()
