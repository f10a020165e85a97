"""Runs a module's functions named test_* and reports in TAP. Arguments choose among them."""
import asyncio
import contextlib
import random
import re
import subprocess
import sys
import textwrap
import time
import traceback
import types

import weft

PATIENCE = 60
"""Seconds, for what must happen."""
LARGE = 3_000_017


def pattern(length, seed=0):
    return random.Random(seed).randbytes(length)


@contextlib.contextmanager
def raises(kind, text=""):
    caught = types.SimpleNamespace()
    try:
        yield caught
    except kind as error:
        assert re.search(text, str(error)), f"no /{text}/ in: {error}"
        caught.error = error
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


@contextlib.contextmanager
def pair(provider="tcp", **settings):
    """Two endpoints, each of which is the other's peer 0."""
    with (weft.Endpoint(providers=provider, **settings) as a,
          weft.Endpoint(providers=provider, **settings) as b):
        assert (a.add_peer(b.address), b.add_peer(a.address)) == (0, 0)
        a.send(0, b"hello", channel=255)
        assert b.recv(5, channel=255).data == b"hello"
        assert b.peer_info(0).provider == provider
        yield a, b


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.002)


@contextlib.contextmanager
def child(code, *arguments, **options):
    """Another Python, which has imported weft and does not outlive the block."""
    program = "import os, signal, sys, weft\n" + textwrap.dedent(code)
    with subprocess.Popen([sys.executable, "-uc", program, *arguments], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True, bufsize=1, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def line_of(process):
    return process.stdout.readline().strip()


def run_tests(namespace):
    names = sys.argv[1:] or [name[5:] for name in namespace if name.startswith("test_")]
    print(f"1..{len(names)}", flush=True)
    failed = False
    for number, name in enumerate(names, 1):
        try:
            if coroutine := namespace["test_" + name]():
                asyncio.run(coroutine)
            print(f"ok {number} - {name}", flush=True)
        except Exception:
            failed = True
            print(f"not ok {number} - {name}\n" + textwrap.indent(traceback.format_exc(), "# "),
                  flush=True)
    sys.exit(failed)
