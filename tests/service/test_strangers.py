"""Whatever arrives on its socket, the service goes on serving."""

import json
import pickle
import socket
import struct
from contextlib import ExitStack, closing

import pytest
from support import jobs  # noqa: F401  # So that each MPI runs these.
from support.service import serving

import mpishard as ms
from mpishard.service.address import read_address
from mpishard.service.server import MOST_HANDSHAKES
from mpishard.service.wire import Message, Wire


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("service") / "connection.json"
    with serving(path, 2, "--port", "0"):
        yield path


def assert_serving(path):
    with ms.connect(path):
        assert ms.arange(5).sum() == 10


def admitted(path):
    address = read_address(path)
    wire = Wire(address.dial())
    assert wire.shake_hands(address.key.encode(), serving=False)
    assert not wire.receive().fields["busy"]
    return closing(wire)


def frame(data):
    return struct.pack("!i", len(data)) + data


def test_it_listens_on_loopback(path):
    assert read_address(path).where[0] == "127.0.0.1"


def test_a_wrong_key_gets_nothing(path, tmp_path):
    wrong = tmp_path / "wrong.json"
    wrong.write_text(json.dumps(json.loads(path.read_text()) | {"key": "0" * 64}))
    with pytest.raises(ConnectionError, match="not accepted the key"):
        ms.connect(wrong)
    assert_serving(path)


def test_strangers_stall_nobody(path):
    words = [b"", b"GET / HTTP/1.0\r\n\r\n", b"\x7f\xff\xff\xff", frame(b"half")[:6]]
    with ExitStack() as strangers:
        for number in range(2 * MOST_HANDSHAKES):
            stranger = strangers.enter_context(socket.create_connection(read_address(path).where))
            stranger.sendall(words[number % len(words)])
        assert_serving(path)


@pytest.mark.parametrize(
    "garbage",
    [
        b"\xff" * 64,
        frame(b"{}"),
        frame(b"[" * 100_000),
        frame(pickle.dumps([1])),
        frame(b'{"buffers": [1000]}')[:-3],
        frame(b'{"buffers": [1000]}') + frame(b"too short"),
        frame(b'{"buffers": [1000000000000]}'),
    ],
    ids=range(7),
)
def test_garbage_ends_only_that_connection(path, garbage):
    with admitted(path) as wire:
        wire._socket.sendall(garbage)
    assert_serving(path)


def test_requests_that_make_no_sense_are_answered_with_errors(path):
    def call(name, **parameters):
        return {"verb": "bind", "arguments": [name, [], {"dict": list(parameters.items())}]}

    requests = [
        ({}, "verb"),
        ({"verb": "eval", "arguments": ["1"]}, "no request called"),
        ({"verb": "tidy", "arguments": [], "dropped": 1}, "not iterable"),
        ({"verb": "bind", "arguments": ["gather", [{"held": "9.9"}]]}, "no array called"),
        (call("fused"), "the primitive fused"),
        (call("elementwise", function={"function": "os.system"}), "no function called"),
        (call("complain", message="1", error="eval"), "unknown error"),
    ]
    with admitted(path) as wire:
        for fields, words in requests:
            wire.send(Message.of(fields))
            assert words in wire.receive().fields["error"]["arguments"][0]
    assert_serving(path)
