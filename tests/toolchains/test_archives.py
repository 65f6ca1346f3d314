import base64
import hashlib
import io
import stat
import tarfile
import zipfile

import pytest

from kforge.engine.repositories.unpack import UnpackError, unpack

EXPORT = 'exports_files(["word.txt"])'
COPY = 'genrule(name = "copy", srcs = ["@far//:word.txt"], outs = ["word"], cmd = "cp $< $@")'


def tar_of(*entries):
    """Each entry is (name, bytes), or (name, tar type, link target)."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=6) as tar:
        for name, content, *target in entries:
            member = tarfile.TarInfo(name)
            if target:
                member.type, member.linkname = content, target[0]
            else:
                member.size = len(content)
            tar.addfile(member, None if target else io.BytesIO(content))
    return buffer.getvalue()


def zip_of(*entries):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content, *target in entries:
            info = zipfile.ZipInfo(name)
            info.external_attr = ((stat.S_IFLNK if target else stat.S_IFREG) | 0o755) << 16
            archive.writestr(info, target[0] if target else content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def declare(ws, kind="http_archive", **attrs):
    arguments = "".join(f", {name} = {value!r}" for name, value in attrs.items())
    ws.write({"WORKSPACE": f'{kind}(name = "far"{arguments})', "BUILD": COPY})


def word(ws):
    return (ws.path / "kforge-bin/word").read_text()


def test_an_archive_with_a_prefix_a_mirror_and_a_build_file(ws, server, home):
    data = server.files["/a.tar.gz"] = tar_of(("a-1/word.txt", b"one"), ("a-1/BUILD", b"broken("))
    pinned = {"sha256": hashlib.sha256(data).hexdigest(), "strip_prefix": "a-1"}
    urls = [f"{server.url}/gone", f"{server.url}/a.tar.gz"]
    declare(ws, urls=urls, build_file_content=EXPORT, **pinned)
    ws.run("build", "//:copy", env=home)
    assert word(ws) == "one"

    made = 'genrule(name = "w", outs = ["made.txt"], cmd = "printf two > $@")\n'
    ws.write({"far.BUILD": made + 'exports_files(["word.txt"])'})
    declare(ws, urls=urls, build_file="//:far.BUILD", **pinned)
    ws.run("build", "--offline", "@far//:w", env=home)
    assert (ws.path / "kforge-bin/external/far/made.txt").read_text() == "two"

    data = server.files["/a.zip"] = zip_of(("word.txt", b"three"), ("BUILD", EXPORT))
    integrity = "sha256-" + base64.b64encode(hashlib.sha256(data).digest()).decode()
    declare(ws, url=f"{server.url}/a.zip", integrity=integrity)
    ws.run("build", "//:copy", env=home)
    assert word(ws) == "three"


def test_a_wrong_hash_shows_the_real_one_and_no_secret(ws, server, home):
    data = server.files["/a?token=hush"] = tar_of(("word.txt", b"one"))
    url = server.url.replace("://", "://me:hush@") + "/a?token=hush"
    declare(ws, url=url, sha256="0" * 64)
    error = ws.run("build", "//:copy", env=home, code=1).stderr
    assert hashlib.sha256(data).hexdigest() in error
    assert "WORKSPACE:1" in error
    assert "hush" not in error


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"url": "file:///a.zip"}, "sha256 is missing"),
        ({"url": "file:///a.zip", "sha256": "abc"}, "64 hexadecimal digits"),
        ({"url": "file:///a.zip", "strip_prefx": "a"}, 'did you mean "strip_prefix"'),
        ({"urls": "file:///a.zip"}, "must be a list of strings"),
    ],
)
def test_a_bad_declaration(ws, home, attrs, message):
    declare(ws, **attrs)
    assert message in ws.run("build", "//:copy", env=home, code=1).stderr


@pytest.mark.parametrize("pack", [tar_of, zip_of])
@pytest.mark.parametrize(
    "entries",
    [
        [("../escaped", b"x")],
        [("a/../../escaped", b"x")],
        [("up", tarfile.SYMTYPE, "..")],
        [("up", tarfile.SYMTYPE, ".."), ("up/escaped", b"x")],
        [("up", tarfile.SYMTYPE, ".."), ("up/escaped", tarfile.SYMTYPE, "x")],
        [("here", tarfile.SYMTYPE, "."), ("up", tarfile.SYMTYPE, "here/..")],
        [("a", b"x"), ("a/b", b"x")],
    ],
)
def test_nothing_unpacks_outside_its_folder(tmp_path, pack, entries):
    (tmp_path / "archive").write_bytes(pack(*entries))
    with pytest.raises(UnpackError):
        unpack(str(tmp_path / "archive"), str(tmp_path / "out"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["archive", "out"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda tmp: tar_of((f"{tmp}/escaped", b"x")), "outside"),
        (lambda tmp: tar_of(("link", tarfile.LNKTYPE, "../archive")), "outside"),
        (lambda tmp: tar_of(("pipe", tarfile.FIFOTYPE, "")), "is not a file"),
        (lambda tmp: tar_of(("zeros", bytes(65 << 20))), "more than its limit"),
        (lambda tmp: zip_of(("zeros", bytes(65 << 20))), "more than its limit"),
        (lambda tmp: tar_of(("a", bytes(range(256)) * 99))[:-60], "not a readable"),
        (lambda tmp: b"<html>Not found</html>", "not a readable"),
    ],
)
def test_refused_archives(tmp_path, make, message):
    (tmp_path / "archive").write_bytes(make(tmp_path))
    with pytest.raises(UnpackError, match=message):
        unpack(str(tmp_path / "archive"), str(tmp_path / "out"))


def test_links_that_stay_inside_are_kept_and_a_wrong_prefix_names_the_right_one(tmp_path):
    archive = tmp_path / "archive"
    archive.write_bytes(
        tar_of(
            ("p/a/file", b"text"),
            ("p/b/soft", tarfile.SYMTYPE, "../a/file"),
            ("p/hard", tarfile.LNKTYPE, "p/a/file"),
        )
    )
    unpack(str(archive), str(tmp_path / "out"), "p")
    assert [(tmp_path / "out" / name).read_text() for name in ("b/soft", "hard")] == ["text"] * 2
    with pytest.raises(UnpackError, match="the archive has p"):
        unpack(str(archive), str(tmp_path / "other"), "q")


@pytest.mark.parametrize("kind", ["local_repository", "new_local_repository"])
def test_a_local_repository_is_followed_as_it_changes(ws, tmp_path_factory, kind):
    far = tmp_path_factory.mktemp("far")
    if kind == "local_repository":
        (far / "BUILD").write_text(EXPORT)
        declare(ws, kind, path=str(far))
    else:
        declare(ws, kind, path=str(far), build_file_content=EXPORT)
    for text in ("one", "two"):
        (far / "word.txt").write_text(text)
        ws.run("build", "//:copy")
        assert word(ws) == text
