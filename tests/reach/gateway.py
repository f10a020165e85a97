#!/usr/bin/env python3
"""Talks to a gateway of its own on loopback as docs/wire-format.md says, and as it forbids.

gateway.py WEFT TLS_CLIENT
"""
import contextlib
import ctypes
import hashlib
import os
import resource
import select
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import traceback

KEY = b"a-key-for-this-test"
VERSION = 2
HELLO = struct.Struct("<8sB16sHB5x8s")  # version, nonce, the flight's length, refusal, checksum
HEAD = struct.Struct("<IIBQI")  # its length, the payload's length, kind, stream, value
NAME, OPEN, OPENED, DATA, CREDIT, YIELD, CLOSE, PING, MONITOR = range(1, 10)
ORDERLY, ABRUPT, NOBODY, FULL, ENDED = range(5)
BASE, PAYLOAD_MAX, MEMORY = 32 << 10, 256 << 10, 1 << 20
TLS = ctypes.CDLL(sys.argv[2])
TLS.client_begin.restype = ctypes.c_void_p


def call(function, tls, given):
    """What one of tls_client.c's functions makes of the bytes."""
    made = ctypes.create_string_buffer(1024)
    length = function(tls, given, len(given), made)
    assert length > 0
    return made.raw[:length]


def hello(nonce, flight, version=VERSION):
    checksum = call(TLS.client_checksum, nonce, flight)
    return HELLO.pack(b"weftgate", version, nonce, len(flight), 0, checksum) + flight


class Client:
    """`versions` are its own, and the one that it takes the gateway to have."""

    def __init__(self, port, key=KEY, versions=(VERSION, VERSION), named=True, finishes=True):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")
        self.name = os.urandom(16)
        self.nonce = HELLO.unpack(self.file.read(HELLO.size))[2]
        if key is None:
            return
        root = hashlib.blake2b(key, key=b"weft gateway key", digest_size=32).digest()
        said = root + bytes(versions[1:]) + self.nonce
        psk = hashlib.blake2b(said, key=b"weft gateway handshake", digest_size=32).digest()
        self.tls = ctypes.c_void_p(TLS.client_begin(psk))
        self.flight = call(TLS.client_step, self.tls, b"")
        self.socket.sendall(hello(self.nonce, self.flight, versions[0]))
        answer = self.read_answer()
        if answer and finishes:
            self.socket.sendall(hello(self.nonce, call(TLS.client_step, self.tls, answer)))
            if named:
                self.take_name(self.name)

    def read_answer(self):
        length, self.refused = HELLO.unpack(self.file.read(HELLO.size))[3:5]
        assert (length == 0) == self.refused
        return self.file.read(length)

    def seal(self, head):
        return call(TLS.client_seal, self.tls, head)

    def take_name(self, name):
        self.send(0, NAME, 0, name)
        self.send(1, OPEN, 0, bytes(16))
        assert self.read() == (1, CLOSE, NOBODY, b"")

    def send(self, stream, kind, value=0, more=b""):
        if kind == DATA:
            self.socket.sendall(self.seal(HEAD.pack(HEAD.size, value, kind, stream, 0)) + more)
        else:
            head = HEAD.pack(HEAD.size + len(more), 0, kind, stream, value) + more
            self.socket.sendall(self.seal(head))

    def read(self):
        record = self.file.read(5)
        record += self.file.read(int.from_bytes(record[3:], "big"))
        head = call(TLS.client_open, self.tls, record)
        _, payload, kind, stream, value = HEAD.unpack_from(head)
        return stream, kind, value, head[HEAD.size :] + self.file.read(payload)

    def read_data(self, stream, length):
        data = b""
        while len(data) < length:
            frame = self.read()
            assert frame[:2] == (stream, DATA), frame[:3]
            data += frame[3]
        return data

    def open(self, other, listening=True):
        stream = int.from_bytes(os.urandom(8), "little")
        self.send(stream, OPEN, 0, other.name)
        assert self.read()[:2] == (stream, OPENED)
        assert not listening or other.read()[:2] == (stream, OPEN)
        return stream

    def write(self, stream, data):
        for at in range(0, len(data), PAYLOAD_MAX):
            payload = data[at : at + PAYLOAD_MAX]
            self.send(stream, DATA, len(payload), payload)

    def is_dropped(self):
        try:
            return self.file.read() is not None
        except ConnectionResetError:
            return True


def widen(sender, receiver, stream, rounds=10):
    """Uses all the credit again and again, and returns what there is in the end."""
    credit = BASE
    for _ in range(rounds):
        data = os.urandom(credit)
        sender.write(stream, data)
        assert receiver.read_data(stream, credit) == data
        receiver.send(stream, CREDIT, credit)
        _, kind, credit, _ = sender.read()
        assert kind == CREDIT
    return credit


def still_relays(port):
    one, two = Client(port), Client(port)
    assert widen(one, two, one.open(two), 3) >= BASE


def said_by(gateway):
    gateway.terminate()
    return gateway.communicate(timeout=30)[1].decode()


def test_wrong_key_gets_no_flight_and_no_service(port, gateway):
    client = Client(port, b"another")
    assert client.refused and client.is_dropped()
    assert "has another key" in said_by(gateway)


def test_replayed_hello_is_dropped(port, gateway):
    first, verbatim, adapted = Client(port), Client(port, None), Client(port, None)
    verbatim.socket.sendall(hello(first.nonce, first.flight))
    assert verbatim.file.read() == b""
    adapted.socket.sendall(hello(adapted.nonce, first.flight))
    assert adapted.read_answer() == b"" and adapted.is_dropped()


def test_damaged_hello_is_not_taken_for_a_wrong_key(port, gateway):
    first, second = Client(port), Client(port, None)
    second.socket.sendall(hello(second.nonce, first.flight)[:-1] + bytes([first.flight[-1] ^ 1]))
    assert second.file.read() == b"" and "another key" not in said_by(gateway)


def test_altered_dropped_or_replayed_head_drops_its_client(port, gateway):
    ping = HEAD.pack(HEAD.size, 0, PING, 0, 0)
    for spoil, answers in [
        (lambda one, two: ping + one, 0),
        (lambda one, two: one[:9] + bytes([one[9] ^ 1]) + one[10:], 0),
        (lambda one, two: two, 0),
        (lambda one, two: one, 1),
    ]:
        client = Client(port)
        one, two = client.seal(ping), client.seal(ping)
        if answers:
            client.socket.sendall(one)
            assert client.read()[1] == PING
        client.socket.sendall(spoil(one, two))
        assert client.file.read() == b""


def pass_on(source, sink, alters=None):
    """Alters the first record after the gateway's two hellos, if `alters` then says so."""
    with contextlib.suppress(OSError), source.makefile("rb") as file:
        for _ in range(2 if alters else 0):
            greeting = file.read(HELLO.size)
            sink.sendall(greeting + file.read(int.from_bytes(greeting[25:27], "little")))
        if alters and (record := file.read(6)):
            sink.sendall(record[:-1] + bytes([record[-1] ^ alters()]))
        while data := file.read1():
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def test_endpoint_logs_an_altered_head_and_goes_on(port, gateway):
    def said():
        return os.pread(output.fileno(), 1 << 20, 0).decode()

    def is_unlogged():
        return f"bytes from the gateway {address} were altered on the way" not in said()

    with socket.create_server(("127.0.0.1", 0)) as proxy, tempfile.TemporaryFile() as output:
        address = f"127.0.0.1:{proxy.getsockname()[1]}"
        environment = dict(os.environ, WEFT_KEY=KEY.decode(), WEFT_GATEWAY=address, WEFT_LOG="info")
        environment.update(WEFT_PROVIDERS="relay", WEFT_IF_INCLUDE="lo")
        soak = [sys.argv[1], "run", "-n", "2", sys.argv[1], "bench", "soak", "--seconds", "0"]
        job = subprocess.Popen(soak, stdout=output, stderr=output, env=environment)
        while job.poll() is None:
            if select.select([proxy], [], [], 0.05)[0]:
                near, far = proxy.accept()[0], socket.create_connection(("127.0.0.1", port))
                for ends in (near, far), (far, near, is_unlogged):
                    threading.Thread(target=pass_on, args=ends, daemon=True).start()
        assert job.returncode == 0 and "provider relay" in said() and not is_unlogged(), said()


def test_client_that_was_shown_another_version_is_refused(port, gateway):
    client = Client(port, versions=(VERSION, 0))
    assert client.refused and client.is_dropped()


def test_client_of_another_version_is_refused_and_named_once(port, gateway):
    for _ in range(2):
        client = Client(port, versions=(1, VERSION))
        assert client.refused and client.is_dropped()
    still_relays(port)
    assert said_by(gateway).count(f"speaks version 1, and this gateway version {VERSION}.") == 1


def test_gateway_of_another_version_is_named_by_its_client(port, gateway):
    with socket.create_server(("127.0.0.1", 0)) as newer, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = {
            "WEFT_KEY": KEY.decode(),
            "WEFT_IF_INCLUDE": "lo",
            "WEFT_RANK": "1",
            "WEFT_SIZE": "2",
            "WEFT_JOIN_TIMEOUT": "20s",
            "WEFT_GATEWAY": "%s:%d" % newer.getsockname(),
            "WEFT_RENDEZVOUS": "%s:%d" % closed.getsockname(),
        }
        command = [sys.argv[1], "bench", "latency"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | settings) as rank:
            kept = []
            while rank.poll() is None:
                if select.select([newer], [], [], 0.05)[0]:
                    kept.append(newer.accept()[0])
                    kept[-1].sendall(2 * (b"weftgate\x07" + bytes(32)))
            said = rank.communicate()[1].decode()
    versions = f"speaks version 7, and this weft version {VERSION}"
    assert f"warning: the gateway {settings['WEFT_GATEWAY']} {versions}. Upgrade" in said, said
    assert f" the gateway {versions}\nUpgrade" in said, said


def test_unauthenticated_connections_keep_nobody_out(port, gateway):
    probe = Client(port, None)
    probe.socket.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert probe.is_dropped()
    halfway = Client(port, finishes=False)
    silent = [Client(port, None) for _ in range(1030)]
    still_relays(port)
    assert halfway.is_dropped() and silent[0].is_dropped()


def test_name_is_never_taken_for_an_address(port, gateway):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        client = Client(port)
        client.send(7, OPEN, 0, (b"127.0.0.1:%d" % bait.getsockname()[1]).ljust(16, b"\0"))
        assert client.read() == (7, CLOSE, NOBODY, b"")
        client.send(8, OPEN, 0, client.name)
        assert client.read() == (8, CLOSE, NOBODY, b"")
        assert select.select([bait], [], [], 0.2)[0] == []


def test_client_that_breaks_a_rule_is_dropped_and_its_peer_told(port, gateway):
    receiver = Client(port)
    for kind, value, more in [
        (DATA, BASE + 1, bytes(BASE + 1)),
        (DATA, PAYLOAD_MAX + 1, b""),
        (CREDIT, 1, b""),
        (CREDIT, 2**32 - 1, b""),
        (YIELD, 1, b""),
        (OPEN, 0, receiver.name),
        (OPENED, 0, b""),
        (99, 0, b""),
    ]:
        sender = Client(port)
        stream = sender.open(receiver)
        sender.send(stream, kind, value, more)
        assert sender.is_dropped()
        frame = receiver.read()
        while frame[1] == DATA:
            frame = receiver.read()
        assert frame == (stream, CLOSE, ABRUPT, b""), kind


def test_frame_with_wrong_lengths_drops_its_client(port, gateway):
    for head, payload, kind in [
        (0, 0, CLOSE),
        (HEAD.size - 1, 0, CLOSE),
        (HEAD.size + 1, 0, CLOSE),
        (2**32 - 1, 0, DATA),
        (HEAD.size, 0, OPEN),
        (HEAD.size, 1, CLOSE),
    ]:
        client = Client(port)
        client.socket.sendall(client.seal(HEAD.pack(head, payload, kind, 5, 0)))
        assert client.is_dropped()
    still_relays(port)


def test_third_client_cannot_touch_a_stream(port, gateway):
    one, two, third = Client(port), Client(port), Client(port)
    stream = one.open(two)
    third.write(stream, b"forged")
    third.send(stream, CLOSE)
    third.send(stream, OPEN, 0, two.name)
    assert third.read()[:2] == (stream, CLOSE)
    one.write(stream, b"honest")
    assert two.read_data(stream, 6) == b"honest"


def test_windows_share_the_memory_and_give_it_back(port, gateway):
    pairs = [(Client(port), Client(port)) for _ in range(4)]
    streams = [one.open(two) for one, two in pairs]
    credits = [widen(*pair, stream) for pair, stream in zip(pairs, streams)]
    assert credits[0] > 8 * BASE and sum(credits) <= MEMORY + 4 * BASE, credits
    for (one, _), stream, credit in zip(pairs, streams, credits):
        one.send(stream, YIELD, credit - BASE)
        one.take_name(one.name)
    assert widen(*pairs[3], streams[3]) == credits[0]


def resident(pid):
    with open(f"/proc/{pid}/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize()


def test_client_that_does_not_read_stalls_no_other(port, gateway):
    sender, slow, quick = Client(port), Client(port), Client(port)
    data = os.urandom(BASE)
    stuck = [sender.open(slow, False) for _ in range(400)]  # more than the kernel will buffer
    for stream in stuck:
        sender.write(stream, data)
    assert widen(sender, quick, sender.open(quick)) > BASE
    assert [slow.read()[:2] for _ in stuck] == [(stream, OPEN) for stream in stuck]
    assert all(slow.read_data(stream, BASE) == data for stream in stuck)


def test_reopening_streams_cannot_pile_data_up(port, gateway):
    sender, slow = Client(port), Client(port)
    before = resident(gateway.pid)
    for stream in range(2, 4000):
        sender.send(stream, OPEN, 0, slow.name)
        if sender.read()[1] == CLOSE:
            break
        sender.write(stream, bytes(BASE))
        sender.send(stream, CLOSE)
    assert slow.is_dropped() and stream < 1500
    assert "ASAN_OPTIONS" in os.environ or resident(gateway.pid) - before < 48 << 20


def test_new_connection_takes_over_a_name(port, gateway):
    old, new, peer = Client(port), Client(port), Client(port)
    stream = peer.open(old)
    new.name = old.name
    new.take_name(new.name)
    assert old.is_dropped() and peer.read() == (stream, CLOSE, ABRUPT, b"")
    peer.open(new)


def test_link_past_the_limit_is_refused(port, gateway):
    one, two = Client(port), Client(port)
    streams = [one.open(two) for _ in range(16384)]
    one.send(2, OPEN, 0, two.name)
    assert one.read() == (2, CLOSE, FULL, b"")
    one.send(streams[0], CLOSE, ORDERLY)
    assert two.read() == (streams[0], CLOSE, ORDERLY, b"")
    one.open(two)


def test_ping_is_sent_back(port, gateway):
    client = Client(port)
    client.send(0, PING)
    assert client.read() == (0, PING, 0, b"")


def answer_after_end(port, lies=(0, 0), resets=False):
    """What others hear of a client that has gone, and whose stated ports are off by `lies`."""
    asker, main, monitor = Client(port), Client(port), Client(port, named=False)
    for client, kind, lie in (main, NAME, lies[0]), (monitor, MONITOR, lies[1]):
        client.send(0, kind, client.socket.getsockname()[1] + lie, main.name)
        client.send(0, PING)
        assert client.read()[1] == PING
    stream = asker.open(main)
    monitor.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
    for client in monitor, main:
        client.file.close()
        client.socket.close()
    assert asker.read()[:3] == (stream, CLOSE, ABRUPT)
    asker.send(stream, OPEN, 0, main.name)
    return asker.read()[1:3]


def test_only_an_orderly_close_of_a_direct_monitor_proves_an_end(port, gateway):
    assert answer_after_end(port) == (CLOSE, ENDED)
    assert answer_after_end(port, resets=True) == (CLOSE, NOBODY)
    assert answer_after_end(port, lies=(0, 1)) == (CLOSE, NOBODY)
    assert answer_after_end(port, lies=(1, 0)) == (CLOSE, NOBODY)


def test_lack_of_descriptors_is_waited_out(port, gateway):
    def ticks():
        with open(f"/proc/{gateway.pid}/stat") as file:
            return sum(map(int, file.read().split()[13:15]))

    resource.prlimit(gateway.pid, resource.RLIMIT_NOFILE, (16, 16))
    crowd = [socket.create_connection(("127.0.0.1", port)) for _ in range(30)]
    before = ticks()
    time.sleep(1)
    assert ticks() - before < 20
    for one in crowd:
        one.close()
    still_relays(port)


def run(test):
    command = [sys.argv[1], "gateway", "--listen", "127.0.0.1:0", "--memory", str(MEMORY)]
    environment = dict(os.environ, WEFT_KEY=KEY.decode())
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, env=environment) as gateway:
        try:
            assert gateway.stdout
            test(int(gateway.stdout.readline().split(b":")[-1]), gateway)
        finally:
            said = said_by(gateway) if gateway.returncode is None else ""
        assert gateway.returncode == 0, said


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    tests = [(name, test) for name, test in globals().items() if name.startswith("test_")]
    failures = 0
    print(f"1..{len(tests)}")
    for number, (name, test) in enumerate(tests, 1):
        try:
            run(test)
            print(f"ok {number} - {name[5:]}")
        except Exception:
            failures += 1
            print(f"not ok {number} - {name[5:]}")
            print("# " + traceback.format_exc().replace("\n", "\n# "))
    return failures > 0


sys.exit(main())
