"""Logins, TLS and redirects, with nginx as the cache or in front of the gRPC server."""

import base64
import json
import subprocess
import sys

import grpc
import pytest
import trustme
from remote.client import key_of
from remote.mocks import Intercept, eventually
from servers import Casd, Nginx

from kforge.engine.cache.protocol import ActionResult
from kforge.errors import UsageError

SECRET = "s3cr3t/t0ken"
BASIC = "Basic " + base64.b64encode(f"ci:{SECRET}".encode()).decode()
FILES = {"small": b"content", "large": bytes(1_500_000)}


def require(value, header="authorization"):
    return f'if ($http_{header} != "{value}") {{ return 401; }}'


@pytest.fixture(params=["http", "grpc"])
def guarded(request, start):
    """guarded(directives) gives a cache with nginx's checks before it."""

    def guarded(directives, tls=False):
        if request.param == "grpc":
            directives += f"location / {{ grpc_pass 127.0.0.1:{start(Casd).port}; }}"
        return start(Nginx, directives, request.param + "s" * tls)

    return guarded


@pytest.fixture
def helper(tmp_path):
    """helper(answer, ...) gives a credential helper that prints each answer in turn."""

    def helper(*answers, name="helper"):
        path = tmp_path / name
        lines = [answer if isinstance(answer, str) else json.dumps(answer) for answer in answers]
        path.write_text(
            f"#!{sys.executable} -IS\n"
            "import sys\n"
            "with open(__file__ + '.calls', 'a+') as calls:\n"
            "    print(sys.argv[1], sys.stdin.read(), file=calls)\n"
            "    calls.seek(0)\n"
            f"    print({lines!r}[min(len(calls.readlines()), {len(lines)}) - 1])\n"
        )
        path.chmod(0o755)
        return path

    return helper


def bearer(token, **more):
    return {"headers": {"Authorization": [f"Bearer {token}"]}, **more}


def calls_of(helper):
    return helper.with_suffix(".calls").read_text().splitlines()


def assert_works(client, **options):
    writer, reader = client(**options).put("a", FILES), client(**options)
    assert (reader.get("a", FILES), writer.warnings, reader.warnings) == (FILES, [], [])


def test_headers(guarded, client):
    url = guarded(require(f"Bearer {SECRET}") + require("a=b", "x_api_key")).url
    assert_works(client, cache=url, headers=[f"Authorization=Bearer {SECRET}", "X-Api-Key=a=b"])


def test_a_login_in_the_url(guarded, client):
    url = guarded(require(BASIC)).url
    assert_works(client, cache=url.replace("//", "//ci:s3cr3t%2Ft0ken@"))


def test_a_login_in_netrc_serves_only_its_own_host(guarded, client, tmp_path, monkeypatch):
    url = guarded(require(BASIC)).url
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login ci password {SECRET}\r\n")
    assert_works(client, cache=url)
    (tmp_path / "netrc").write_text(f"default login ci password {SECRET}\n")
    assert client(cache=url).get("a", FILES) is None


def test_a_refused_login_is_one_warning_without_the_secret(guarded, client):
    server = guarded(require("Bearer other"))
    reader = client(cache=server.url.replace("//", "//ci:s3cr3t%2Ft0ken@"))
    assert [reader.get(str(n), FILES) for n in range(20)] == [None] * 20
    reader.put("a", FILES)
    assert "check the credentials" in reader.warning
    assert "s3cr3t" not in reader.warning + repr(reader.options)
    assert len(server.requests()) == 1


def test_a_read_only_login_still_reads(start, client):
    anonymous_put = 'set $who $request_method$http_authorization; if ($who = "PUT") { return 403; }'
    nginx = start(Nginx, anonymous_put)
    client(cache=nginx.url, headers=["authorization=writer"]).put("a", FILES)
    reader = client(cache=nginx.url)
    reader.cache.upload(key_of("b"), ActionResult({}), [])
    eventually(lambda: reader.warnings)
    assert "not uploading" in reader.warning
    assert reader.get("a", FILES) == FILES


def test_a_secret_that_the_server_echoes_is_hidden(start, client):
    def echo(_, context):
        sent = dict(context.invocation_metadata())["authorization"]
        context.abort(grpc.StatusCode.PERMISSION_DENIED, f"bad token\n{sent.split()[1]}\x1b[2J")

    front = start(Intercept, start(Casd), GetActionResult=[echo])
    reader = client(cache=front.url, headers=[f"authorization=Bearer {SECRET}"])
    assert reader.get("a", FILES) is None
    assert "PERMISSION_DENIED: bad token *** [2J" in reader.warning


def test_a_helper_is_asked_once_for_each_command(guarded, client, helper):
    server, program = guarded(require(f"Bearer {SECRET}")), helper(bearer(SECRET))
    assert_works(client, cache=server.url, credential_helper=[str(program)])
    assert calls_of(program) == [f'get {{"uri": "http://127.0.0.1:{server.port}"}}'] * 2


def test_a_helper_is_asked_again_when_its_token_is_refused(guarded, client, helper):
    program = helper(bearer("revoked"), bearer(SECRET))
    url = guarded(require(f"Bearer {SECRET}")).url
    assert_works(client, cache=url, credential_helper=[str(program)])


def test_a_helper_is_asked_again_when_its_token_expires(start, client, helper):
    program = helper(bearer("first", expires="2001-01-01T00:00:00Z"), bearer("second"))
    nginx = start(Nginx)
    reader = client(cache=nginx.url, credential_helper=[str(program)])
    eventually(lambda: reader.get("a", FILES) or "Bearer second" in str(nginx.requests()))
    assert "Bearer first" in nginx.requests()[0]
    assert len(calls_of(program)) == 2


def test_the_narrowest_helper_for_the_host_is_used(start, client, helper, tmp_path):
    for name in ("right", "wrong"):
        helper(bearer(name), name=name)
    scoped = ["127.0.0.1=%workspace%/right", "*.0.0.1=./wrong", "example.com=./wrong", "./wrong"]
    url = start(Nginx, require("Bearer right")).url
    assert_works(client, cache=url, credential_helper=scoped, workspace=str(tmp_path))


@pytest.mark.parametrize(
    "answer", [SECRET, f'["{SECRET}"]', {"headers": {"a": [1]}}, bearer(f"{SECRET}\r\nX: y")]
)
def test_a_broken_helper_is_named_and_not_quoted(start, client, helper, answer):
    program = helper(answer)
    reader = client(cache=start(Nginx).url, credential_helper=[str(program)])
    assert reader.get("a", FILES) is None
    assert f"the credential helper {program}" in reader.warning
    assert "s3cr3t" not in reader.warning


@pytest.fixture
def tls(tmp_path):
    """Directives for a certificate from a private CA, whose own is in ca.pem."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, subject in (("server", "127.0.0.1"), ("user", "ci@example.com")):
        issued = authority.issue_cert(subject)
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    return f"ssl_certificate {tmp_path}/server.pem; ssl_certificate_key {tmp_path}/server.key;"


def test_a_private_ca_is_trusted_only_when_named(guarded, client, tls, tmp_path):
    server = guarded(tls, tls=True)
    stranger = client(cache=server.url, headers=[f"authorization={SECRET}"])
    assert stranger.get("a", FILES) is None
    assert "--tls_certificate" in stranger.warning
    assert server.requests() == []

    pem = tmp_path / "ca.pem"
    pem.write_bytes(b"\xef\xbb\xbf" + pem.read_bytes().replace(b"\n", b"\r\n"))
    assert_works(client, cache=server.url, tls_certificate=str(pem))


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_the_systems_cas_are_trusted(guarded, client, tls, tmp_path, monkeypatch, variable):
    url = guarded(tls, tls=True).url
    name = subprocess.check_output(
        ["openssl", "x509", "-hash", "-noout", "-in", tmp_path / "ca.pem"]
    )
    hashed = (tmp_path / "ca.pem").rename(tmp_path / f"{name.decode().strip()}.0")
    monkeypatch.setenv(variable, str(hashed if variable == "SSL_CERT_FILE" else tmp_path))
    assert_works(client, cache=url)


def test_a_certificate_for_another_name_is_refused(guarded, client, tls, tmp_path):
    server = guarded(tls.replace("/server.", "/user."), tls=True)
    reader = client(cache=server.url, tls_certificate=str(tmp_path / "ca.pem"))
    assert reader.get("a", FILES) is None
    assert "building without it" in reader.warning
    assert server.requests() == []


def test_a_client_certificate(guarded, client, tls, tmp_path):
    demand = f"ssl_client_certificate {tmp_path}/ca.pem; ssl_verify_client on;"
    options = {"cache": guarded(tls + demand, tls=True).url, "tls_certificate": "ca.pem"}
    options["workspace"] = str(tmp_path)
    assert_works(client, **options, tls_client_certificate="user.pem", tls_client_key="user.key")
    assert client(**options).get("a", FILES) is None


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
def test_a_certificate_that_is_none_is_a_usage_error(client, tmp_path, scheme):
    (tmp_path / "text").write_text("hello")
    for name, complaint in (("text", "not in PEM format"), ("absent", "No such file")):
        machine = client(cache=f"{scheme}://127.0.0.1", tls_certificate=str(tmp_path / name))
        with pytest.raises(UsageError, match=complaint):
            _ = machine.cache


def test_secrets_do_not_follow_a_redirect_to_another_server(start, client):
    bucket = start(Nginx)
    front = start(Nginx, require(BASIC) + f"return 307 {bucket.url}$request_uri?signed={SECRET};")
    url = front.url.replace("//", "//ci:s3cr3t%2Ft0ken@")
    assert_works(client, cache=url, headers=[f"x-api-key={SECRET}"])
    assert all(line.endswith(f"{BASIC} {SECRET}") for line in front.requests())
    assert len(bucket.requests()) == len(front.requests()) > 0
    assert all(line.endswith(" - -") for line in bucket.requests())

    bucket.kill()
    reader = client(cache=url)
    assert reader.get("a", FILES) is None
    assert "s3cr3t" not in reader.warning


def test_secrets_follow_a_redirect_within_the_server(start, client):
    moved = "location ~ ^/old(/.*) { return 308 /new$1; }"
    url = start(Nginx, require(SECRET) + moved).url
    assert_works(client, cache=f"{url}/old", headers=[f"authorization={SECRET}"])


def test_a_redirect_may_neither_loop_nor_leave_tls(start, client, tls, tmp_path):
    looping = client(cache=start(Nginx, "return 302 $request_uri;").url)
    assert looping.get("a", FILES) is None
    assert "redirects without end" in looping.warning

    plain = start(Nginx)
    front = start(Nginx, f"{tls} return 302 {plain.url}$request_uri;", "https")
    reader = client(cache=front.url, tls_certificate=str(tmp_path / "ca.pem"))
    assert reader.get("a", FILES) is None
    assert "less secure" in reader.warning
    assert plain.requests() == []
