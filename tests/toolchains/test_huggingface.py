import hashlib
import json
from pathlib import Path

import pytest

COMMIT = "a" * 40
WEIGHTS = b"weights" * 1000


@pytest.fixture
def hub(server, home):
    path = f"/me/tiny/resolve/{COMMIT}/model.bin"
    server.files[path] = WEIGHTS
    server.headers[path] = {"X-Repo-Commit": COMMIT, "ETag": '"1"'}
    return home | {"HF_ENDPOINT": server.url, "HF_HOME": home["KFORGE_HOME"] + "/hub"}


def declare(ws, revision=COMMIT, name="model.bin", content=WEIGHTS):
    files = {name: hashlib.sha256(content).hexdigest()}
    ws.write(
        {
            "WORKSPACE": f"""
                huggingface_model(
                    name = "m",
                    repo = "me/tiny",
                    revision = "{revision}",
                    files = {files},
                )
            """,
            "BUILD": 'sh_binary(name = "size", srcs = ["size.sh"], data = ["@m"])',
            "size.sh": '#!/bin/sh\nwc -c < "$RUNFILES_DIR/m/model.bin"',
        }
    )


def test_a_model_is_fetched_to_run_and_not_to_build(ws, server, hub):
    declare(ws)
    ws.run("build", "//:size", env=hub)
    assert "--offline" in ws.run("run", "--offline", "//:size", env=hub, code=1).stderr
    assert server.requests == []
    first = ws.run("run", "//:size", env=hub)
    assert first.stdout.strip() == str(len(WEIGHTS))
    assert "@m model.bin" in first.stderr
    assert ws.run("run", "--offline", "//:size", env=hub).stdout.strip() == str(len(WEIGHTS))


def test_a_build_fetches_what_it_lists_and_a_wildcard_lists_no_model(ws, server, hub):
    declare(ws)
    ws.write({"BUILD": 'filegroup(name = "both", srcs = ["size.sh", "@m"])'})
    assert ws.json("build", "//...", env=hub)["targets"]["//:both"]["files"] == ["size.sh"]
    refused = ws.json("build", "--offline", "@m", env=hub, code=1)
    assert refused["targets"] == {} and "--offline" in refused["errors"][0]["message"]
    assert server.requests == []
    for label in ("@m", "@m", "//:both"):
        (target,) = ws.json("build", label, env=hub)["targets"].values()
        folder = ws.path / target["files"][-1]
        assert (folder / "model.bin").read_bytes() == WEIGHTS
        folder.unlink()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"content": b"other"}, hashlib.sha256(WEIGHTS).hexdigest()),
        ({"revision": "main"}, "is not a commit"),
        ({"name": "../model.bin"}, "is not a path inside"),
        ({"name": "absent.bin"}, "cannot download absent.bin"),
    ],
)
def test_a_model_that_is_not_the_pinned_one_is_refused(ws, hub, changes, message):
    declare(ws, **changes)
    assert message in ws.run("run", "//:size", env=hub, code=1).stderr
    assert not list(Path(hub["KFORGE_HOME"]).glob("models/m-*"))


def publish(server, small, large):
    """The Hub knows the SHA-256 of large files only."""
    siblings = [{"rfilename": name} for name in small] + [
        {"rfilename": name, "lfs": {"sha256": sha256(name), "size": 1, "pointerSize": 1}}
        for name in large
    ]
    info = json.dumps({"id": "me/Tiny-1.5", "sha": COMMIT, "siblings": siblings}).encode()
    for path in ("", "/revision/v1"):
        server.files[f"/api/models/me/Tiny-1.5{path}?blobs=true"] = info
    for name in (*small, *large):
        path = f"/me/Tiny-1.5/resolve/{COMMIT}/{name}"
        server.files[path] = name.encode()
        server.headers[path] = {"X-Repo-Commit": COMMIT, "ETag": f'"{sha256(name)[:40]}"'}


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_add_prints_a_declaration_that_fetches(ws, server, hub):
    small = ["config.json", "1_Pooling/config.json", "model.safetensors.index.json"]
    large = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
    others = ["consolidated.safetensors", "onnx/model.safetensors", "onnx/config.json"]
    publish(server, [*small, "README.md"], large + others)
    printed = ws.run("fetch", "--add", "me/Tiny-1.5", env=hub).stdout
    assert not [path for path in server.requests if path.endswith(".safetensors")]
    build = 'filegroup(name = "it", srcs = ["@tiny_1_5"])'
    ws.write({"BUILD": build})
    (ws.path / "WORKSPACE").write_text("# no newline" + printed)
    ws.run("fetch", "//:it", env=hub)
    folder = (ws.path / "kforge-out/external/tiny_1_5").resolve()
    fetched = [str(path.relative_to(folder)) for path in folder.rglob("*.*")]
    assert {*small, *large} == {name for name in fetched if not name.startswith(".")}

    added = ws.json("fetch", "--add", "me/Tiny-1.5@v1", "onnx/*.json", env=hub)["added"]
    assert added["revision"] == COMMIT
    assert added["files"] == {"onnx/config.json": sha256("onnx/config.json")}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["me/Tiny-1.5"], "has no model.safetensors"),
        (["me/Tiny-1.5", "tiny.guf"], 'did you mean "tiny.gguf"'),
        (["me/absent"], "cannot look up me/absent"),
        ([""], "cannot look up"),
        (["me/Tiny-1.5", "--offline"], "--offline is set"),
    ],
)
def test_add_says_what_it_cannot_pin(ws, server, hub, words, message):
    publish(server, ["config.json"], ["tiny.gguf"])
    refused = ws.run("fetch", "--add", *words, env=hub, code=None)
    assert refused.returncode and message in refused.stderr and not refused.stdout
