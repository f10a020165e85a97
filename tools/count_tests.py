"""Adds up the TAP cases in meson's testlog.json, whose own summary counts whole programs.

It first shows what each failed case said, which meson leaves out.
"""
import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

CASE = re.compile(r"^(not )?ok\b(.*)$", re.MULTILINE)
SKIP = re.compile(r"#\s*skip", re.IGNORECASE)
FAILURE = re.compile(r"^not ok\b.*(?:\n(?!(?:not )?ok\b).*){0,30}", re.MULTILINE)


def count(program: dict[str, Any]) -> Counter[str]:
    cases: Counter[str] = Counter()
    for refused, rest in CASE.findall(program.get("stdout") or ""):
        cases["skipped" if SKIP.search(rest) else "failed" if refused else "passed"] += 1
    # A crash, a timeout or a short plan may leave no failed case behind.
    if program["result"] not in ("OK", "SKIP"):
        cases["failed"] = max(cases["failed"], 1)
    elif not cases:
        cases["skipped" if program["result"] == "SKIP" else "failed"] = 1
    return cases


def main(log: Path) -> int:
    lines = log.read_text(encoding="utf-8").splitlines() if log.exists() else []
    programs = [json.loads(line) for line in lines]
    for program in programs:
        for failure in FAILURE.findall(program.get("stdout") or ""):
            print(f"{program['name']}: {failure}")
    total: Counter[str] = sum(map(count, programs), Counter())
    if not total:
        print(f"no test ran, according to {log}")
        total["failed"] = 1
    print(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
