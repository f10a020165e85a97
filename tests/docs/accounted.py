"""Each block of the manual is run by a script here, or other_blocks.txt accounts for it."""
import re
import shlex
import sys
from pathlib import Path
from unittest.mock import patch

import compare.__main__ as compare

from .blocks import ROOT, all_blocks

HERE = Path(__file__).parent
BLOCKS = [block for block in all_blocks() if block.language != "text"]
TYPED = [entry for script in HERE.glob("*.sh")
         for entry in re.findall(r"(?:typed|saved|serving) (\S+) '([^']+)'", script.read_text())]
OTHERS = [[field.strip() for field in line.split(" | ")]
          for line in (HERE / "other_blocks.txt").read_text().splitlines()
          if line and not line.startswith("#")]
ENTRIES = [(page, words) for page, words, *_ in TYPED + OTHERS]


def matching(page, words):
    return [block for block in BLOCKS if block.page == page and words in block.text]


def every_block_is_accounted_for():
    known = {block for entry in ENTRIES for block in matching(*entry)}
    for block in BLOCKS:
        if block not in known:
            yield (f"{block.page}:{block.line}: run it in a script of tests/docs, list it in "
                   "other_blocks.txt, or fence it as ```text if it is not to be typed")


def every_entry_has_its_block():
    for page, words in ENTRIES:
        if not matching(page, words):
            yield f"{page} no longer has a block with '{words}'"


def the_named_tests_and_excerpts_hold():
    for page, words, kind, detail in OTHERS:
        if kind == "tested":
            path, needle = detail.split(": ", 1)
            if needle not in (ROOT / path).read_text():
                yield f"{path} lacks '{needle}'"
        elif kind == "excerpt":
            source = {line.strip() for path in ROOT.glob(detail)
                      for line in path.read_text().splitlines()}
            for block in matching(page, words):
                for line in {line.strip() for line in block.text.splitlines()} - source - {"..."}:
                    yield f"{page}:{block.line}: {detail} lacks '{line}'"
        elif kind not in ("suite", "measure", "unrun", "shown"):
            yield f"{page}: '{kind}' is no kind of entry"


def commands_of(kind):
    """The page and the words of each line, in the blocks of that kind."""
    for page, words, its_kind, _ in OTHERS:
        for block in matching(page, words) if its_kind == kind else ():
            for line in block.text.splitlines():
                yield page, shlex.split(line, comments=True)


def the_suite_has_the_commands():
    usage = (ROOT / "dev").read_text()
    for page, command in commands_of("suite"):
        if not (ROOT / command[0]).is_file():
            yield f"{page}: there is no {command[0]}"
        elif command[0] == "./dev" and f"\n  {' '.join(command[1:3])} " not in usage:
            yield f"{page}: ./dev --help lacks '{shlex.join(command)}'"


class Planned(Exception):
    """The comparison has accepted its options, and would now build and measure."""


def the_comparison_accepts_the_options():
    for page, command in commands_of("measure"):
        if command[:2] != ["./dev", "compare"]:
            yield f"{page}: '{shlex.join(command)}' is no comparison"
            continue
        try:
            with patch("sys.argv", command[1:]), \
                    patch.object(compare, "prepare", side_effect=Planned):
                compare.main()
        except Planned:
            pass
        except SystemExit as refusal:
            yield f"{page}: '{shlex.join(command)}' is refused: {refusal}"


def main():
    checks = [every_block_is_accounted_for, every_entry_has_its_block,
              the_named_tests_and_excerpts_hold, the_suite_has_the_commands,
              the_comparison_accepts_the_options]
    results = {check.__name__: list(check()) for check in checks}
    print(f"1..{len(results)}")
    for number, (name, faults) in enumerate(results.items(), 1):
        print(f"{'not ok' if faults else 'ok'} {number} - {name}", *faults, sep="\n# ")
    return any(results.values())


if __name__ == "__main__":
    sys.exit(main())
