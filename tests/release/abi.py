#!/usr/bin/env python3
"""Holds the headers and the library to the ABI that libabigail has described for each release.

usage: abi.py check [INCLUDE]   compare the headers; additions pass
       abi.py library FILE      compare a libweft.so: its symbols, and its types if it has DWARF
       abi.py store             describe the headers for the newest release

A library's debug information lacks the flags and the provider's tables, and varies with the build.
So the descriptions are of two empty libraries that are made from the headers.
"""
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
RELEASES = [HERE / "v1", HERE / "v2"]


def describe(library, *options):
    return subprocess.check_output(
        ["abidw", "--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--no-elf-needed",
         "--no-parameter-names", "--type-id-style", "hash", *options, library], text=True)


def describe_source(name, include, lines, *options):
    Path(f"{name}.c").write_text("\n".join(lines) + "\n")
    subprocess.check_call(["cc", "-std=c11", "-g", "-fPIC", "-shared", "-I", include, f"{name}.c",
                           "-o", f"{name}.so", *options])
    return describe(f"{name}.so")


def describe_headers(include):
    text = (include / "weft.h").read_text() + (include / "weft/provider.h").read_text()
    functions = re.findall(r"^WEFT_API [^;]*\)(?=;)", text, re.M)
    types = re.findall(r"^(?:typedef )?(struct|union|enum) (weft_\w+) \{", text, re.M)
    pointers = [f"{kind} {name} *a_{name};" for kind, name in types]
    return {
        "functions": describe_source(
            "functions", include,
            ["#include <weft.h>"] + [f + " { __builtin_trap(); }" for f in functions],
            f"-Wl,-soname,libweft.so.1,--version-script={ROOT / 'lib/weft.map'}"),
        "types": describe_source("types", include, ["#include <weft/provider.h>"] + pointers),
    }


def remove_additions(new, old):
    """abidiff's own suppression of appended members would hide other changes to their struct."""
    sizes = {s.get("name"): int(s.get("size-in-bits")) for s in old.iter("class-decl")
             if s.find("data-member/var-decl[@name='struct_size']") is not None}
    for struct in new.iter("class-decl"):
        size = sizes.get(struct.get("name"))
        if size and int(struct.get("size-in-bits", 0)) > size:
            struct.set("size-in-bits", str(size))
            struct[:] = [m for m in struct if int(m.get("layout-offset-in-bits")) < size]
    # A reserved field may become a union of itself and new fields.
    unions = {u.get("id"): u.find("data-member/var-decl[@name='reserved']")
              for u in new.iter("union-decl")}
    for struct in new.iter("class-decl"):
        path = f".//class-decl[@name='{struct.get('name')}']/data-member/var-decl[@name='reserved']"
        for member in struct.findall("data-member") if old.find(path) is not None else ():
            if (reserved := unions.get(member[0].get("type-id"))) is not None:
                member[0] = reserved
    known = {e.get("name") for e in old.iter("enumerator")}
    for enum in new.iter("enum-decl"):
        enum[:] = [e for e in enum if e.tag != "enumerator" or e.get("name") in known]


def differs_from(stored, description, options):
    new = ElementTree.fromstring(description)
    remove_additions(new, ElementTree.parse(stored).getroot())
    ElementTree.ElementTree(new).write("new.abi")
    return subprocess.call(["abidiff", "--no-default-suppression", "--no-added-syms",
                            "--no-architecture", *options, stored, "new.abi"]) != 0


def differs(name, description, *options):
    return any([differs_from(release / f"{name}.abi", description, options)
                for release in RELEASES])


def main(command, path):
    if command == "check":
        # A renamed field is harmless to a binary, but not to a source, nor if two have swapped.
        described = describe_headers(path or ROOT / "include")
        return any([differs(name, text, "--harmless") for name, text in described.items()])
    if command == "library" and path:
        return differs("functions", describe(path, "--headers-dir", ROOT / "include",
                                             "--drop-private-types", "--drop-undefined-syms"))
    if command == "store" and not path:
        for name, text in describe_headers(ROOT / "include").items():
            (RELEASES[-1] / f"{name}.abi").write_text(text)
        return False
    return __doc__


if __name__ == "__main__":
    given = Path(sys.argv[2]).resolve() if len(sys.argv) > 2 else None
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sys.exit(main(sys.argv[1] if len(sys.argv) in (2, 3) else None, given))
