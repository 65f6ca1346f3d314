"""The cache client against real servers, over each protocol."""

import os
import random
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import grpc
import pytest
from remote.client import key_of
from remote.mocks import Intercept, RawHttp, eventually
from servers import Casd, Folder, Nginx, overwrite

from kforge.engine.cache.digest import digest_of, hash_of
from kforge.engine.cache.protocol import ActionResult
from kforge.engine.cache.remote.messages import digest_to_message, pb
from kforge.engine.cache.remote.reapi import GrpcTransport
from kforge.engine.cache.remote.transport import RemoteError

SMALL = b"a small blob"
LARGE = random.Random(0).randbytes(2_500_000)  # streamed, where the small one is batched
FILES = {"pkg/small": SMALL, "pkg/large": LARGE}
OK = b"HTTP/1.1 200 OK\r\n"


@pytest.mark.parametrize(
    "log", ["", "warning: é\n", "long " * 10_000], ids=["none", "short", "long"]
)
def test_a_result_comes_back_whole(server, client, log):
    writer, reader = client(cache=server.url), client(cache=server.url)
    # Sizes either side of each limit at which a transfer changes its method.
    sizes = [0, 1, 65_536, 65_537, 999_900, 1_000_000, 1_000_001, 2 << 20]
    contents = {f"dir é/{size}": LARGE[:size] for size in sizes}
    outputs = {path: writer.add(data, len(data) == 1) for path, data in contents.items()}
    assert reader.cache.lookup(key_of("a"), contents) is None

    writer.cache.upload(key_of("a"), ActionResult(outputs, log), [b"a"])
    writer.flush()

    assert reader.cache.lookup(key_of("a"), contents) == ActionResult(outputs, log)
    assert not any(reader.store.has_blob(blob.digest) for blob in outputs.values())
    assert reader.get("a", contents) == contents
    assert writer.warnings == reader.warnings == []


def test_many_threads_share_one_client(server, client):
    writer, reader = client(cache=server.url), client(cache=server.url)
    results = {str(n): {"own": b"%d" % n, "shared": LARGE[:100_000]} for n in range(100)}
    for name, files in results.items():
        outputs = {path: writer.add(content) for path, content in files.items()}
        writer.cache.upload(key_of(name), ActionResult(outputs), [name.encode()])
    writer.flush()
    assert reader.cache
    with ThreadPoolExecutor(32) as threads:
        found = threads.map(reader.get, results, results.values())
    assert list(found) == list(results.values())


def test_small_blobs_travel_in_batches_that_fit(start, client):
    front = start(Intercept, start(Casd))
    files = {f"f{n}": b"%01000d" % n for n in range(4000)}
    client(cache=front.url).put("many", files)
    assert client(cache=front.url).get("many", files) == files
    assert 1 < len(front.requests("BatchUpdateBlobs")) < 10
    assert 1 < len(front.requests("BatchReadBlobs")) < 10


@pytest.mark.parametrize("limit", [1, 20_000])
def test_batches_keep_to_the_limit_that_the_server_states(start, client, limit):
    stated = pb.ServerCapabilities(cache_capabilities={"max_batch_total_size_bytes": limit})
    front = start(Intercept, start(Casd), GetCapabilities=[lambda *_: [stated]] * 2)
    files = {f"f{n}": b"%01000d" % n for n in range(50)} | {"a": bytes(19_999), "b": bytes(20_001)}
    writer, reader = client(cache=front.url).put("many", files), client(cache=front.url)
    assert reader.get("many", files) == files
    assert writer.warnings == reader.warnings == []
    assert len(front.requests("GetCapabilities")) == 2
    reads = map(pb.BatchReadBlobsRequest.FromString, front.requests("BatchReadBlobs"))
    sizes = [sum(digest.size_bytes for digest in read.digests) for read in reads]
    sizes += map(len, front.requests("BatchUpdateBlobs"))
    assert all(size <= limit for size in sizes)
    assert len(sizes) == (0 if limit == 1 else 6)


def test_a_failure_to_learn_the_batch_limit_is_not_for_good(start, client, monkeypatch):
    server = start(Casd)
    client(cache=server.url).put("a", FILES)
    answers = iter([Mock(side_effect=RemoteError("not now")), lambda: 1000])
    monkeypatch.setattr(GrpcTransport, "batch_bytes", lambda _: next(answers)())
    reader = client(cache=server.url)
    assert [reader.get("a", FILES) == FILES for _ in range(3)] == [False, True, True]


@pytest.mark.parametrize("code", ["UNIMPLEMENTED", "PERMISSION_DENIED", "INVALID_ARGUMENT"])
def test_a_server_need_not_state_its_capabilities(start, client, code):
    def refuse(_, context):
        context.abort(grpc.StatusCode[code], "no")

    front = start(Intercept, start(Casd), GetCapabilities=[refuse] * 2)
    writer, reader = client(cache=front.url).put("a", FILES), client(cache=front.url)
    assert reader.get("a", FILES) == FILES
    assert writer.warnings == reader.warnings == front.script["GetCapabilities"] == []
    assert len(front.requests("BatchReadBlobs")) == 1


def test_http_204_is_a_miss(start, client):
    nginx = start(Nginx, "error_page 404 = @miss; location @miss { return 204; }")
    machine = client(cache=nginx.url)
    assert machine.get("a", []) is None
    assert machine.put("a", FILES).put("a", FILES).get("a", FILES) == FILES
    assert machine.warnings == []
    answers = {(line.split()[0], line.split()[2]) for line in nginx.requests()}
    assert {("GET", "204"), ("HEAD", "204"), ("PUT", "204")} <= answers

    nginx.blobs()[hash_of(digest_of(SMALL))].unlink()
    reader = client(cache=nginx.url)
    assert reader.get("a", FILES) is None
    assert "was evicted" in reader.warning


def test_a_blob_that_the_server_has_is_not_sent_again(start, client):
    nginx = start(Nginx)
    client(cache=nginx.url).put("a", {"x": LARGE})
    client(cache=nginx.url).put("b", {"x": LARGE})
    assert sum(line.startswith("PUT /cas") for line in nginx.requests()) == 1


def test_a_reader_writes_nothing(server, client):
    reader = client(cache=server.url, upload_local_results=False).put("a", FILES)
    assert not server.results()
    assert hash_of(digest_of(SMALL)) not in server.blobs()
    assert reader.warnings == []


@pytest.mark.parametrize("content", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("damage", ["flipped", "cut", "longer"])
def test_a_corrupt_blob_is_a_miss(server, client, content, damage):
    client(cache=server.url).put("a", FILES)
    bad = {"flipped": b"?" + content[1:], "cut": content[:-1], "longer": content + b"?"}[damage]
    overwrite(server.blobs()[hash_of(digest_of(content))], bad)
    reader = client(cache=server.url)
    found = reader.get("a", FILES)
    if found is not None:  # casd sends only as many bytes as were asked for
        assert (found, damage, type(server)) == (FILES, "longer", Casd)
    else:
        assert not reader.store.has_blob(digest_of(content))
        assert len(reader.warnings) <= 1
    if damage == "flipped":
        assert "is corrupt" in reader.warning


@pytest.mark.parametrize("kind", [Nginx, Folder])
@pytest.mark.parametrize("how", ["after finding it", "when told to"])
def test_a_corrupt_blob_is_replaced(start, client, kind, how):
    server = start(kind)
    client(cache=server.url).put("a", FILES)
    overwrite(server.blobs()[hash_of(digest_of(LARGE))], LARGE[::-1])
    healer = client(cache=server.url, accept_cached=how != "when told to")
    assert healer.get("a", FILES) is None
    healer.put("a", FILES)
    assert client(cache=server.url).get("a", FILES) == FILES


def test_a_wrong_result_can_be_overwritten(server, client):
    client(cache=server.url).put("a", {"x": b"wrong"})
    healer = client(cache=server.url, accept_cached=False)
    assert healer.get("a", ["x"]) is None
    healer.put("a", {"x": b"right"})
    assert client(cache=server.url).get("a", ["x"]) == {"x": b"right"}


def test_a_blob_evicted_after_the_hit_is_a_miss_and_is_sent_again(server, client):
    client(cache=server.url).put("a", FILES)
    reader = client(cache=server.url)
    result = reader.cache.lookup(key_of("a"), FILES)
    for content in FILES.values():
        server.blobs()[hash_of(digest_of(content))].unlink()
    reader.cache.download([blob.digest for blob in result.outputs.values()])
    assert "was evicted" in reader.warning
    reader.put("a", FILES)
    assert client(cache=server.url).get("a", FILES) == FILES


@pytest.mark.parametrize("content", [SMALL, LARGE], ids=["small", "large"])
def test_a_damaged_local_blob_is_never_published(server, client, content):
    writer = client(cache=server.url)
    blob = writer.add(content)
    with open(writer.store.blob_path(blob.digest), "r+b") as file:
        file.write(b"?")
    writer.cache.upload(key_of("a"), ActionResult({"x": blob}), [b"a"])
    writer.flush()
    assert hash_of(blob.digest) not in server.blobs()
    assert not server.results()


GOOD = {"path": "x", "digest": digest_to_message(digest_of(SMALL))}
FORGERIES = {
    "undeclared output '../a'": {"output_files": [GOOD, {**GOOD, "path": "../a"}]},
    "undeclared output '/x'": {"output_files": [{**GOOD, "path": "/x"}]},
    "lacks the output 'x'": {},
    "an output twice": {"output_files": [GOOD, GOOD]},
    "not a plain file": {"output_files": [GOOD], "output_symlinks": [{"path": "y"}]},
    "holds a failure": {"output_files": [GOOD], "exit_code": 1},
    "malformed digest": {"output_files": [{"path": "x", "digest": {"hash": "../" * 21 + "a"}}]},
    "more than 16 GiB": {
        "output_files": [{"path": "x", "digest": {"hash": "0" * 64, "size_bytes": 1 << 50}}]
    },
}


@pytest.mark.parametrize("complaint", FORGERIES)
def test_a_result_that_was_not_asked_for_is_refused(start, client, complaint):
    nginx = start(Nginx)
    client(cache=nginx.url).put("a", {"x": SMALL})
    (entry,) = nginx.results().values()
    overwrite(entry, pb.ActionResult(**FORGERIES[complaint]).SerializeToString())
    reader = client(cache=nginx.url)
    assert reader.get("a", ["x"]) is None
    assert complaint in reader.warning


def test_a_result_under_another_key_is_refused(start, client):
    folder = start(Folder)
    client(cache=folder.url).put("a", {"x": b"for a"}).put("b", {"x": b"for b"})
    entries = folder.results()
    overwrite(entries[hash_of(key_of("a"))], entries[hash_of(key_of("b"))].read_bytes())
    reader = client(cache=folder.url)
    assert reader.get("a", ["x"]) is None
    assert "belongs to another action" in reader.warning


def test_no_flipped_bit_in_a_result_changes_an_output(start, client):
    folder = start(Folder)
    client(cache=folder.url).put("a", {"x": b"1", "y": b"2"}, log="note")
    reader = client(cache=folder.url)
    right = reader.cache.lookup(key_of("a"), ["x", "y"])
    (entry,) = folder.results().values()
    intact = entry.read_bytes()
    for bit in range(8 * len(intact)):
        damaged = bytearray(intact)
        damaged[bit // 8] ^= 1 << bit % 8
        entry.write_bytes(damaged)
        found = reader.cache.lookup(key_of("a"), ["x", "y"])
        assert found is None or found.outputs == right.outputs
    assert len(reader.warnings) == 1


@pytest.mark.parametrize("kind", [Nginx, Casd])
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_dead_or_hung_server_costs_one_warning(start, client, kind, fault):
    server = start(kind)
    client(cache=server.url).put("a", FILES)
    getattr(server, fault)()
    reader = client(cache=server.url, timeout=0.5 if fault == "freeze" else 30)
    assert [reader.get("a", FILES) for _ in range(1000)] == [None] * 1000
    reader.put("b", FILES)
    assert ("too slow" if fault == "freeze" else "Connection refused") in reader.warning
    assert reader.warning.endswith("building without it")


@pytest.mark.parametrize("kind", [Nginx, Casd])
def test_uploads_to_a_hung_server_do_not_hold_up_the_exit(start, client, kind):
    server = start(kind)
    server.freeze()
    assert "too slow" in client(cache=server.url, timeout=0.5).put("a", FILES).warning


def test_a_hung_folder_is_given_up(start, client):
    folder = start(Folder)
    client(cache=folder.url).put("a", FILES)
    (entry,) = folder.results().values()
    entry.unlink()
    os.mkfifo(entry)  # opening it blocks, as a dead network mount would
    reader = client(cache=folder.url, timeout=0.3)
    assert reader.get("a", FILES) is None
    assert "too slow" in reader.warning


@pytest.mark.parametrize("head", [OK + b"X-Slow: ", OK + b"\r\n"], ids=["header", "body"])
def test_a_trickle_is_given_up(start, client, head):
    def trickle(_):
        yield head
        while True:
            time.sleep(0.05)
            yield b"x"

    reader = client(cache=start(RawHttp, trickle).url, timeout=0.5)
    assert reader.get("a", ["x"]) is None
    assert "too slow" in reader.warning


def test_answers_just_inside_the_timeout_use_up_one_allowance(start, client):
    asked = []

    def dawdle(path):
        asked.append(path)
        time.sleep(0.4)
        yield b"HTTP/1.1 404 Not Found\r\n\r\n"

    reader = client(cache=start(RawHttp, dawdle).url, timeout=0.6)
    assert not any(reader.get(str(n), ["x"]) for n in range(100))
    assert len(asked) < 20
    assert "too slow" in reader.warning


def test_an_endless_answer_is_cut_off(start, client):
    def endless(_):
        yield OK + b"\r\n"
        while True:
            yield LARGE

    url = start(RawHttp, endless).url
    looker, loader = client(cache=url), client(cache=url)
    assert looker.get("a", ["x"]) is None
    assert "more than 16 MiB" in looker.warning
    loader.cache.download([digest_of(SMALL)])
    assert "is corrupt" in loader.warning


@pytest.mark.parametrize("answer", [b"", b"\x00\xff", OK + b"Content-Length: 9\r\n\r\ncut"])
def test_a_broken_answer_is_a_miss(start, client, answer):
    reader = client(cache=start(RawHttp, lambda _: [answer]).url)
    assert reader.get("a", ["x"]) is None
    assert "building without it" in reader.warning
    assert "unexpected" not in reader.warning


def test_a_brief_outage_is_ridden_out(start, client):
    def unavailable(_, context):
        context.abort(grpc.StatusCode.UNAVAILABLE, "restarting")

    methods = ["FindMissingBlobs", "BatchUpdateBlobs", "Write", "UpdateActionResult"]
    methods += ["GetCapabilities", "GetActionResult", "BatchReadBlobs", "Read"]
    front = start(Intercept, start(Casd), **{method: [unavailable] for method in methods})
    writer, reader = client(cache=front.url).put("a", FILES), client(cache=front.url)
    assert reader.get("a", FILES) == FILES
    assert not any(front.script.values())
    assert writer.warnings == reader.warnings == []


def test_closing_wakes_whoever_is_waiting(start, client):
    asked, release = threading.Event(), threading.Event()

    def hang(_):
        asked.set()
        release.wait()
        yield b""

    reader = client(cache=start(RawHttp, hang).url, timeout=3600)
    with ThreadPoolExecutor(1) as thread:
        lookup = thread.submit(reader.get, "a", ["x"])
        eventually(asked.is_set)
        reader.close()
        assert lookup.result() is None
    release.set()
    assert reader.warnings == []


def test_a_blob_over_the_servers_limit_loses_only_its_own_result(start, client):
    nginx = start(Nginx, "location /cas { client_max_body_size 1m; }")
    writer = client(cache=nginx.url)
    for name, content in (("large", LARGE), ("small", SMALL)):
        writer.cache.upload(key_of(name), ActionResult({"x": writer.add(content)}), [])
    writer.flush()
    assert "HTTP 413" in writer.warning
    assert list(nginx.results()) == [hash_of(key_of("small"))]


def test_instances_and_prefixes_keep_caches_apart(start, client):
    casd, nginx = start(Casd, "--local-server-instance=team"), start(Nginx)
    named = {"cache": casd.url, "instance_name": "team"}
    client(**named).put("a", FILES)
    assert client(**named).get("a", FILES) == FILES
    assert client(cache=casd.url, instance_name="other").get("a", FILES) is None

    client(cache=f"{nginx.url}/team/").put("a", FILES)
    assert client(cache=f"{nginx.url}/team").get("a", FILES) == FILES
    assert client(cache=nginx.url).get("a", FILES) is None


def test_a_folder_is_as_shared_as_the_umask_says(tmp_path, client):
    before = os.umask(0o002)
    try:
        client(cache="shared", workspace=str(tmp_path)).put("a", FILES)
    finally:
        os.umask(before)
    modes = {stat.filemode(path.stat().st_mode) for path in (tmp_path / "shared").rglob("*")}
    assert modes == {"drwxrwxr-x", "-rw-rw-r--"}


def test_an_unusable_folder_is_reported(tmp_path, client):
    reader = client(cache=str(tmp_path / "absent"), upload_local_results=False)
    assert reader.get("a", ["x"]) is None
    assert "no such folder" in reader.warning
    (tmp_path / "file").touch()
    assert "Not a directory" in client(cache=str(tmp_path / "file")).put("a", FILES).warning
