#!/usr/bin/env python3
"""Each layer uses only those below it, as docs/architecture.md says: layers.py SOURCE ARCHIVE

The includes are checked in SOURCE. ARCHIVE has the objects of lib/, named LAYER_FILE.c.o, and shows
a call upward that needs no include of its own.
"""
import posixpath
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path, PurePosixPath

LAYERS = ["base", "path", "session", "message", "endpoint", "job"]
# Where the compiler may look besides the file's own folder, so that no spelling escapes.
SEARCHED = ["include", "lib", "bench", "tools", "providers", "adapters", "."]
# Header-only, so a module or a tool links nothing for them.
PLUMBING = [f"lib/base/{name}.h" for name in "bytes clock descriptor frame hints list".split()]
SHARED = {
    # The gateway is the other end of the relay's protocol, and of its TCP connections.
    "tools/gateway": ["providers/relay/protocol.h", "providers/tcp/options.h"],
    "providers/verbs": ["providers/rdma"],
    "providers/ofi": ["providers/rdma"],
}


def may_include(file):
    """The folders and files that `file` may include from."""
    top, part = PurePosixPath(file).parts[:2]
    own = f"{top}/{part}"
    if top == "lib" and part in LAYERS:
        return ["include"] + [f"lib/{layer}" for layer in LAYERS[: LAYERS.index(part) + 1]]
    if top == "providers":
        return ["include/weft/provider.h", own] + PLUMBING + SHARED.get(own, [])
    return {
        "include": ["include"],
        "adapters": ["include", own],
        "bench": ["include", "bench"],
        "tools": ["include", "bench", "tools"] + PLUMBING + SHARED.get(own, []),
        "docs": ["include"],
    }.get(top, [])


def bad_includes(files):
    for file, text in files.items():
        for opening, name in re.findall(r'^\s*#\s*include\s*(["<])(.+?)[">]', text, re.MULTILINE):
            folders = [posixpath.dirname(file)] * (opening == '"') + SEARCHED
            paths = (posixpath.normpath(posixpath.join(folder, name)) for folder in folders)
            header = next((path for path in paths if path in files), None)
            if header is None and opening == '"':
                yield f"{file} includes {name}, which no layer has"
            elif header and not any(map(PurePosixPath(header).is_relative_to, may_include(file))):
                yield f"{file} includes {header}"


def read_symbols(archive):
    """For each layer, the names that it defines and those that it needs."""
    defined: dict[str, set[str]] = defaultdict(set)
    needed: dict[str, set[str]] = defaultdict(set)
    listing = subprocess.check_output(["nm", "-gPA", archive], text=True)
    for layer, name, kind in re.findall(r"[\[/]([a-z]+)_\w+\.c\.o\]?: (\w+) ([UT])", listing):
        (needed if kind == "U" else defined)[layer].add(name)
    return defined, needed


def calls_upward(defined, needed):
    for place, layer in enumerate(LAYERS):
        for above in LAYERS[place + 1 :]:
            for name in sorted(needed[layer] & defined[above]):
                yield f"lib/{layer} calls {name} of lib/{above}"


def unnoticed(files, defined, needed):
    for file, line in [
        ("lib/base/text.c", '#include "path/ip.h"'),
        ("lib/path/ip.h", '#  include "../session/wire.h"'),
        ("lib/endpoint/poll.c", "#include <job/job.h>"),
        ("lib/path/catalogue.c", '#include "../../providers/tcp/tcp.h"'),
        ("lib/extra/extra.c", '#include "base/text.h"'),
        ("providers/tcp/tcp.c", '#include "base/pool.h"'),
        ("providers/shm/shm.c", '#include "../tcp/tcp.h"'),
        ("adapters/ompi/abort.c", "#include <endpoint/endpoint.h>"),
        ("adapters/ompi/abort.c", '#include "../libfabric/adapter.h"'),
        ("tools/info.c", '#include "../lib/base/settings.h"'),
        ("tools/info.c", '#include "../providers/relay/protocol.h"'),
        ("bench/report.c", '#include "../tests/support/check.h"'),
        ("include/weft.h", '#include "base/hints.h"'),
    ]:
        if not list(bad_includes({**dict.fromkeys(files, ""), file: line})):
            yield f"{line} in {file}"
    if not list(calls_upward(defined, needed | {"path": {"weft_open"}})):
        yield "a call of weft_open in lib/path"


def stale_names(page, files):
    """The files that the page names, and the function that it gives each step of a message."""
    for file, name in re.findall(r"`([\w/]+\.c)`(?: \|[^`\n]*`(\w+)`)?", page):
        if not re.search(rf"^\w.*{name}\(", files.get(file, ""), re.MULTILINE):
            yield f"{file} {name}"


def main():
    source = Path(sys.argv[1])
    files = {
        path.relative_to(source).as_posix(): path.read_text()
        for top in ["include", "lib", "providers", "adapters", "tools", "bench", "docs"]
        for path in (source / top).rglob("*.[ch]")
    }
    symbols = read_symbols(sys.argv[2])
    page = (source / "docs/architecture.md").read_text()
    findings = {
        "no_file_includes_from_above_or_beside": list(bad_includes(files)),
        "no_layer_calls_one_above": list(calls_upward(*symbols)),
        "planted_violations_are_found": list(unnoticed(files, *symbols)),
        "the_architecture_page_names_what_exists": list(stale_names(page, files)),
    }
    print(f"1..{len(findings)}")
    for number, (name, found) in enumerate(findings.items(), 1):
        print("not ok" if found else "ok", number, "-", name, *(f"\n# {line}" for line in found))
    return any(findings.values())


sys.exit(main())
