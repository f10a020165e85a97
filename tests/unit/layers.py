#!/usr/bin/env python3
"""Each folder uses only those that docs/architecture.md allows: layers.py SOURCE ARCHIVE

The includes are checked in SOURCE. ARCHIVE has the objects of lib/, named FOLDER_FILE.c.o, and
shows a call that needs no include of its own.
"""
import posixpath
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path, PurePosixPath

# The folders that each folder of lib/ may use.
EDGES: dict[str, list[str]] = {
    "base": [],
    "net": ["base"],
    "security": ["base", "net"],
    "link": ["base", "net", "security"],
    "connect": ["base", "net", "security", "link"],
    "gpu": ["base", "link"],
    "session": ["base", "net", "link", "connect", "gpu"],
    "message": ["base", "gpu", "session"],
    "endpoint": ["base", "net", "link", "connect", "gpu", "session", "message"],
    "job": ["base", "net", "endpoint"],
}
EXPORTED = {folder: f"lib/{folder}/{folder}.h" for folder in EDGES}
EXPORTED["endpoint"] = "lib/endpoint/hooks.h"
# Where the compiler may look besides the file's own folder, so that no spelling escapes.
SEARCHED = ["include", "lib", "bench", "tools", "providers", "adapters", "."]
# Header-only, so a module or a tool links nothing for them.
PLUMBING = [
    f"lib/base/{name}.h" for name in "bytes clock descriptor frame hints list secret span".split()
] + ["lib/base/running_clock.h"]
SHARED = {
    # The relay and the gateway compile its TLS, and have only the plumbing.
    "lib/security": ["lib/base/bytes.h"],
    # The gateway is the other end of the relay's protocol, and of its TCP connections.
    "tools/gateway": ["providers/relay/protocol.h", "providers/tcp/options.h"],
    "providers/relay": ["providers/tcp/tcp.h", "lib/security/tls.h"],
    "providers/rdma": ["lib/base/thread.h"],
    "providers/verbs": ["providers/rdma"],
    "providers/ofi": ["providers/rdma"],
    "adapters/ompi": ["adapters/corrections"],
    "adapters/libfabric": ["adapters/corrections", "lib/base/descriptor.h", "lib/base/secret.h"],
}


def may_include(file):
    """The folders and files that `file` may include from."""
    top, part = PurePosixPath(file).parts[:2]
    own = f"{top}/{part}"
    if top == "lib" and part in EDGES:
        return ["include", own] + [EXPORTED[folder] for folder in EDGES[part]] + SHARED.get(own, [])
    if top == "providers":
        return ["include/weft/provider.h", own] + PLUMBING + SHARED.get(own, [])
    return {
        "include": ["include"],
        "adapters": ["include", own] + SHARED.get(own, []),
        "bench": ["include", "bench"],
        "tools": ["include", "bench", "tools"] + PLUMBING + SHARED.get(own, []),
        "docs": ["include", own],
    }.get(top, [])


def bad_includes(files):
    for file, text in files.items():
        for opening, name in re.findall(r'^\s*#\s*include\s*(["<])(.+?)[">]', text, re.MULTILINE):
            folders = [posixpath.dirname(file)] * (opening == '"') + SEARCHED
            paths = (posixpath.normpath(posixpath.join(folder, name)) for folder in folders)
            header = next((path for path in paths if path in files), None)
            if header is None and opening == '"':
                yield f"{file} includes {name}, which no folder has"
            elif header and not any(map(PurePosixPath(header).is_relative_to, may_include(file))):
                yield f"{file} includes {header}"


def read_symbols(archive):
    """For each folder, the names that it defines and those that it needs."""
    defined: dict[str, set[str]] = defaultdict(set)
    needed: dict[str, set[str]] = defaultdict(set)
    listing = subprocess.check_output(["nm", "-gPA", archive], text=True)
    for folder, name, kind in re.findall(r"[\[/]([a-z]+)_\w+\.c\.o\]?: (\w+) ([UT])", listing):
        (needed if kind == "U" else defined)[folder].add(name)
    return defined, needed


def bad_calls(defined, needed):
    for folder, allowed in EDGES.items():
        for other in EDGES.keys() - {folder, *allowed}:
            for name in sorted(needed[folder] & defined[other]):
                yield f"lib/{folder} calls {name} of lib/{other}"


def unnoticed(files, defined, needed):
    for file, line in [
        ("lib/base/text.c", '#include "net/net.h"'),
        ("lib/message/send.c", '#include "link/link.h"'),
        ("lib/session/log.c", '#include "connect/connection.h"'),
        ("lib/job/join.c", '#include "endpoint/endpoint.h"'),
        ("lib/net/net.h", '#  include "../session/session.h"'),
        ("lib/endpoint/poll.c", "#include <job/job.h>"),
        ("lib/link/registry.c", '#include "../../providers/tcp/tcp.h"'),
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
    for folder, name in [("connect", "weft_open"), ("message", "link_send")]:
        if not list(bad_calls(defined, needed | {folder: {name}})):
            yield f"a call of {name} in lib/{folder}"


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
        "files_include_only_the_exported_headers_of_allowed_folders": list(bad_includes(files)),
        "folders_call_only_allowed_folders": list(bad_calls(*symbols)),
        "planted_violations_are_found": list(unnoticed(files, *symbols)),
        "the_architecture_page_names_what_exists": list(stale_names(page, files)),
    }
    print(f"1..{len(findings)}")
    for number, (name, found) in enumerate(findings.items(), 1):
        print("not ok" if found else "ok", number, "-", name, *(f"\n# {line}" for line in found))
    return any(findings.values())


sys.exit(main())
