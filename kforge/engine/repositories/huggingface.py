"""`huggingface_model`: files of one commit of a model on the Hub, each pinned by SHA-256."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kforge.engine.cache.digest import digest_of_file, hash_of
from kforge.engine.repositories import store
from kforge.engine.repositories.declaration import Declaration
from kforge.engine.repositories.protocol import Fetched, Host
from kforge.errors import KforgeError


class HuggingFaceModel:
    def __init__(self, declaration: Declaration) -> None:
        declaration.allow_only("repo", "revision", "files")
        self._declaration = declaration
        self._repo = declaration.string("repo")
        self._revision = declaration.string("revision")
        if not re.fullmatch("[0-9a-f]{40}", self._revision):
            raise declaration.error(
                f'revision "{self._revision}" is not a commit, and a branch or tag can move',
                "give the commit's 40 hexadecimal digits",
            )
        self._files = {
            name: declaration.sha256(value, f'files["{name}"]')
            for name, value in declaration.mapping("files").items()
        }
        if not self._files:
            raise declaration.error("files is empty", "map each file's name to its SHA-256")
        for name in self._files:
            if {"", ".", ".."} & set(name.split("/")):
                raise declaration.error(f'"{name}" is not a path inside the model')

    def identity(self, host: Host) -> str:
        return store.fingerprint("huggingface", self._files)

    def location(self, host: Host) -> str:
        return store.place(host, "models", self._declaration.name, self.identity(host))

    def fetch(self, host: Host) -> Fetched:
        path = self.location(host)
        return Fetched(store.ensure(host, path, lambda draft: self._fill(host, draft)))

    def _fill(self, host: Host, draft: str) -> None:
        if host.offline:
            raise self._declaration.offline_error()
        # Outside the draft, so that an interrupted download keeps its finished files.
        staging = store.place(host, "downloads", self._declaration.name, self.identity(host))
        for name, expected in self._files.items():
            with host.events.download(f"@{self._declaration.name} {name}") as progress:
                path = self._download(name, staging, progress)
            if (actual := hash_of(digest_of_file(path))) != expected:
                os.unlink(path)
                raise self._declaration.error(
                    f"{name} has SHA-256 {actual}, not {expected}",
                    "if you trust the new file, put its hash in `files`",
                )
        for name in self._files:
            os.renames(os.path.join(staging, name), os.path.join(draft, name))
        shutil.rmtree(staging, ignore_errors=True)

    def _download(self, name: str, folder: str, progress: Callable[[int, int], None]) -> str:
        from huggingface_hub import hf_hub_download

        with reported(f"cannot download {name} of {self._repo}", self._declaration.error):
            return hf_hub_download(
                self._repo,
                name,
                revision=self._revision,
                local_dir=folder,
                tqdm_class=progress_bar(progress),
            )


@contextmanager
def reported(what: str, as_error: Callable[..., KforgeError]) -> Iterator[None]:
    """Around a request to the Hub. Addresses lose their queries, which may hold a signature."""
    from huggingface_hub.utils import logging

    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    try:
        yield
    except Exception as error:  # The Hub's, the HTTP library's and Xet's share no base class.
        reason = " ".join(re.sub(r"\?\S+|\(Request ID[^)]*\)", "", str(error)).split())
        fix = "check the name, the revision and the network; a gated model needs HF_TOKEN"
        raise as_error(f"{what}: {reason[:300]}", fix=fix) from error


def progress_bar(progress: Callable[[int, int], None]) -> Any:
    from tqdm import tqdm  # type: ignore[import-untyped]

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*arguments, **(options | {"disable": True}))

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            progress(int(self.n), int(self.total or 0))

    return Bar
