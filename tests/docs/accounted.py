"""Each block of the manual is run by commands.sh, or other_blocks.txt accounts for it."""
import re
import sys
from pathlib import Path

from .blocks import ROOT, all_blocks

HERE = Path(__file__).parent
BLOCKS = [block for block in all_blocks() if block.language != "text"]
TYPED = re.findall(r"(?:typed|saved) (\S+\.md) '([^']+)'", (HERE / "commands.sh").read_text())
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
            yield (f"{block.page}:{block.line}: run it in tests/docs/commands.sh, list it in "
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
        elif kind not in ("unrun", "shown"):
            yield f"{page}: '{kind}' is no kind of entry"


def main():
    checks = [every_block_is_accounted_for, every_entry_has_its_block,
              the_named_tests_and_excerpts_hold]
    results = {check.__name__: list(check()) for check in checks}
    print(f"1..{len(results)}")
    for number, (name, faults) in enumerate(results.items(), 1):
        print(f"{'not ok' if faults else 'ok'} {number} - {name}", *faults, sep="\n# ")
    return any(results.values())


if __name__ == "__main__":
    sys.exit(main())
