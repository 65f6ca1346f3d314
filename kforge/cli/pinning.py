"""`kforge fetch --add`: the `huggingface_model` that pins a model as it is now."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from huggingface_hub import hf_hub_download, model_info
from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

from kforge.cli.console import Console
from kforge.engine.cache.digest import digest_of_file, hash_of
from kforge.engine.repositories.huggingface import progress_bar, reported
from kforge.errors import KforgeError, did_you_mean

_WEIGHTS = ["model.safetensors", "model-*.safetensors"]
_BESIDE_WEIGHTS = [
    "model.safetensors.index.json",
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
    # How sentence-transformers pools and normalises.
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "[0-9]_*/config.json",
]
_MOST_LISTED = 12


@dataclass(frozen=True)
class Pin:
    name: str
    repo: str
    revision: str
    files: dict[str, str]

    def declaration(self) -> str:
        files = [f"        {_quoted(name)}: {_quoted(h)},\n" for name, h in self.files.items()]
        return (
            "huggingface_model(\n"
            f"    name = {_quoted(self.name)},\n"
            f"    files = {{\n{''.join(files)}    }},\n"
            f"    repo = {_quoted(self.repo)},\n"
            f"    revision = {_quoted(self.revision)},\n"
            ")"
        )


def pin(wanted: str, patterns: Sequence[str], console: Console) -> Pin:
    """`wanted` is REPO or REPO@REVISION. Only files whose SHA-256 the Hub lacks are downloaded."""
    repo, _, revision = wanted.partition("@")
    with reported(f"cannot look up {wanted}", KforgeError):
        info = model_info(repo, revision=revision or None, files_metadata=True)
    known = {each.rfilename: each.lfs and each.lfs.sha256 for each in info.siblings or []}

    def sha256(name: str) -> str:
        with (
            console.download(f"{repo} {name}") as progress,
            reported(f"cannot download {name} of {repo}", KforgeError),
        ):
            path = hf_hub_download(repo, name, revision=info.sha, tqdm_class=progress_bar(progress))
        return hash_of(digest_of_file(path))

    files = {name: known[name] or sha256(name) for name in _choose(repo, known, patterns)}
    name = re.sub(r"[^a-z0-9]+", "_", repo.rpartition("/")[2].lower())
    return Pin(name if name[0].isalpha() else f"model_{name}", repo, str(info.sha), files)


def _choose(repo: str, names: Collection[str], patterns: Sequence[str]) -> list[str]:
    def matching(patterns: Sequence[str]) -> list[str]:
        return sorted(filter_repo_objects(names, allow_patterns=list(patterns)))

    listed = ", ".join(sorted(names)[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)
    for pattern in patterns:
        if not matching([pattern]):
            fix = did_you_mean(pattern, names) or f"it has {listed}"
            raise KforgeError(f'{repo} has no file like "{pattern}"', fix=fix)
    if not (patterns or matching(_WEIGHTS)):
        raise KforgeError(
            f"{repo} has no model.safetensors, which a `model` needs",
            fix=f"for another use, name the files to pin after it; it has {listed}",
        )
    return matching(patterns or _WEIGHTS + _BESIDE_WEIGHTS)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
