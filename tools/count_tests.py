"""Adds up the TAP cases in meson's testlog.json, whose own summary counts whole programs.

It first shows what each failed case said, which meson leaves out.
"""
import argparse
import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any, Iterator, Optional

# A case, or a line on which a program skips itself or a group of its cases.
CASE = re.compile(r"^(?:(not )?ok\b *\d* *(?:- )?|(?:1\.\.0 )?(?=# SKIP))(.*)$", re.MULTILINE)
SKIP = re.compile(r"#\s*skip\S*", re.IGNORECASE)
FAILURE = re.compile(r"^not ok\b.*(?:\n(?!(?:not )?ok\b).*){0,30}", re.MULTILINE)
# A failed check in one of a case's processes, or a sanitizer's finding. Both go to stderr.
CAUSE = re.compile(r"^(?:rank \d+: |SUMMARY: ).*", re.MULTILINE)


def read_allowed_skips(path: Path) -> set[str]:
    names = set()
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if not line.strip() or line.startswith("#"):
            continue
        name, _, reason = line.partition(": ")
        if not reason.strip():
            sys.exit(f'{path}:{number}: no reason is given; write "TEST / CASE: REASON"')
        names.add(name)
    return names


def outcomes(program: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Yields each case's outcome, its name as "TEST / CASE", and the reason if it was skipped."""
    test = program["name"].rpartition(" / ")[2]  # after meson's list of suites
    cases = CASE.findall(program.get("stdout") or "")
    failed = False
    for refused, text in cases:
        case, *reason = (part.strip() for part in SKIP.split(text, maxsplit=1))
        outcome = "skipped" if reason else "failed" if refused else "passed"
        failed |= outcome == "failed"
        yield outcome, f"{test} / {case}" if case else test, "".join(reason)
    # A crash, a timeout or a short plan may leave no failed case behind.
    if program["result"] not in ("OK", "SKIP"):
        if not failed:
            yield "failed", test, ""
    elif not cases:
        yield "skipped" if program["result"] == "SKIP" else "failed", test, ""


def main(log: Path, skip_list: Optional[Path]) -> int:
    allowed = read_allowed_skips(skip_list) if skip_list else None
    total: Counter[str] = Counter()
    for line in log.read_text(encoding="utf-8").splitlines() if log.exists() else []:
        program = json.loads(line)
        for failure in FAILURE.findall(program.get("stdout") or ""):
            print(f"{program['name']}: {failure}")
        if program["result"] not in ("OK", "SKIP"):
            for cause in CAUSE.findall(program.get("stderr") or "")[:10]:
                print(f"{program['name']}: {cause}")
        if program["result"] == "OK" and not CASE.search(program.get("stdout") or ""):
            print(f"{program['name']}: it reported no case in TAP")
        for outcome, name, reason in outcomes(program):
            if outcome == "skipped" and allowed is not None and name not in allowed:
                print(f"{name}: skipped ({reason}), which {skip_list} does not allow")
                outcome = "failed"
            total[outcome] += 1
    if not total:
        print(f"no test ran, according to {log}")
        total["failed"] = 1
    print(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="meson's testlog.json")
    parser.add_argument("--allowed-skips", type=Path, metavar="FILE",
                        help="count a skip as a failure, unless this file lists it")
    arguments = parser.parse_args()
    sys.exit(main(arguments.log, arguments.allowed_skips))
