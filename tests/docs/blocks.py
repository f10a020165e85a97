#!/usr/bin/env python3
"""The blocks of commands and code in the manual. `blocks.py PAGE WORDS` prints one of them."""
import re
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# Fenced, or indented by four spaces after an empty line.
BLOCK = re.compile(r"^ *```(?P<language>\w*)\n(?P<fenced>(?s:.*?))^ *```$"
                   r"|(?<=\n\n)(?P<indented>(?:    .*\n+)+)", re.MULTILINE)


class Block(NamedTuple):
    page: str
    line: int
    language: str
    text: str


def all_blocks():
    for page in PAGES:
        source = page.read_text("utf-8")
        for match in BLOCK.finditer(source):
            yield Block(str(page.relative_to(ROOT)), source.count("\n", 0, match.start()) + 1,
                        match["language"] or "",
                        textwrap.dedent(match["fenced"] or match["indented"]).strip("\n"))


def find_block(page, words):
    """The page's one block that has these words. A fence marked `text` holds no commands."""
    found = [block for block in all_blocks()
             if block.page == page and block.language != "text" and words in block.text]
    if len(found) != 1:
        raise LookupError(f"{page} has {len(found)} blocks with '{words}', and must have one")
    return found[0]


if __name__ == "__main__":
    print(find_block(*sys.argv[1:]).text)
