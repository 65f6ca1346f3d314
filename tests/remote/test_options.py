"""Flags that make no sense, and the wire format against the standard's own messages."""

import subprocess
import sys

import pytest

from kforge.engine.cache.remote import RemoteOptions
from kforge.engine.cache.remote.messages import SCHEMA, pb
from kforge.errors import UsageError


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"cache": "ftp://ci:SECRET@host"}, "--remote_cache is not a URL"),
        ({"cache": "http://ci:SECRET/@host"}, "percent-encode"),
        ({"cache": "http://ci:123/SECRET@host"}, "percent-encode"),
        ({"cache": "http://host/?token=SECRET"}, "not a URL"),
        ({"cache": "http://host:99999"}, "not a URL"),
        ({"cache": "http://[::1"}, "not a URL"),
        ({"cache": "http://"}, "not a URL"),
        ({"cache": "ci:SECRET@host:8080/a"}, "has no path"),
        ({"cache": "grpc://host/main"}, "--remote_instance_name"),
        ({"executor": "http://host"}, "grpc or grpcs"),
        ({"headers": ["Authorization: SECRET"]}, "NAME=VALUE"),
        ({"headers": ["Authorization: Basic SECRET=="]}, "NAME=VALUE"),
        ({"headers": ["a=SECRET\r\nb: c"]}, "one line"),
        ({"exec_properties": ["pool"]}, "NAME=VALUE"),
        ({"timeout": 0}, "above 0"),
        ({"timeout": float("nan")}, "above 0"),
        ({"tls_client_key": "key.pem"}, "go together"),
    ],
)
def test_a_bad_flag_is_explained_and_not_repeated(options, complaint):
    with pytest.raises(UsageError, match=complaint) as caught:
        RemoteOptions(**options)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "endpoint"),
    [
        ("HTTPS://ci:pw@Cache.example/a/", "https://cache.example:443/a"),
        ("grpc://[::1]:9092", "grpc://[::1]:9092"),
        ("file:///mnt/a b", "/mnt/a b"),
        ("cache.example.com", "grpcs://cache.example.com:443"),
        ("localhost:9092", "grpcs://localhost:9092"),
        ("./cache.d", "/srv/project/cache.d"),
        ("../cache", "/srv/cache"),
    ],
)
def test_where_a_cache_is(text, endpoint):
    assert str(RemoteOptions(cache=text, workspace="/srv/project").cache_endpoint) == endpoint


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_only_a_grpc_url_needs_grpcio():
    done = python(
        "import sys; sys.modules['grpc'] = None\n"
        "from kforge.engine.cache.remote import *\n"
        "print({'google.protobuf', 'urllib3'} & set(sys.modules))\n"
        "for url in ('folder', 'http://127.0.0.1', 'grpc://127.0.0.1'):\n"
        "    open_cache(RemoteOptions(cache=url), None, print)\n"
        "    print('opened')\n"
    )
    assert done.stdout == "set()\nopened\nopened\n"
    assert "UsageError: grpc://127.0.0.1:80 needs the package grpcio" in done.stderr


def test_every_field_has_the_standards_number_and_type(standard):
    compared = set()

    def compare(ours, theirs):
        compared.add(ours.name)
        for field in ours.fields:
            other = theirs.fields_by_name[field.name]
            kind = other.TYPE_INT32 if other.type == other.TYPE_ENUM else other.type
            assert (field.number, field.type) == (other.number, kind), field.full_name
            assert field.is_repeated == other.is_repeated, field.full_name
            if field.message_type:
                compare(field.message_type, other.message_type)

    for name in SCHEMA.keys() & standard.keys():
        compare(getattr(pb, name).DESCRIPTOR, standard[name].DESCRIPTOR)
    assert compared == SCHEMA.keys()
