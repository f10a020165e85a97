#!/usr/bin/env python3
"""The blocks of commands and code in the manual. `blocks.py PAGE WORDS` prints one of them."""
import re
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
# Fenced, or indented by four spaces after an empty line.
MARKDOWN = re.compile(r"^ *```(?P<language>\w*)\n(?P<fenced>(?s:.*?))^ *```$"
                      r"|(?<=\n\n)(?P<indented>(?:    .*\n+)+)", re.MULTILINE)
ROFF = re.compile(r"^\.EX\n(.*?)^\.EE$", re.MULTILINE | re.DOTALL)
COMMENTED_COMMAND = re.compile(r"^ \*   (.*?)(?: \*/)?$", re.MULTILINE)


class Block(NamedTuple):
    page: str
    line: int
    language: str
    text: str


# Each of these yields a block's offset, language and text.
def in_markdown(source):
    for match in MARKDOWN.finditer(source):
        yield (match.start(), match["language"] or "",
               textwrap.dedent(match["fenced"] or match["indented"]))


def in_man_page(source):
    for match in ROFF.finditer(source):
        yield match.start(), "", match[1].replace("\\-", "-").replace("\\e", "\\")


def in_first_comment(source):
    yield 0, "", "\n".join(COMMENTED_COMMAND.findall(source, 0, source.index("*/") + 2))


def whole_file(source):
    yield 0, "", source


READERS = {"README.md": in_markdown, "docs/**/*.md": in_markdown, "docs/man/*.[1-8]": in_man_page,
           "docs/examples/**/*.c": in_first_comment, "docs/examples/**/*.sh": whole_file,
           "docs/examples/**/*.yaml": whole_file}


def all_blocks():
    for pattern, read in READERS.items():
        for page in sorted(ROOT.glob(pattern)):
            source = page.read_text("utf-8")
            for offset, language, text in read(source):
                yield Block(str(page.relative_to(ROOT)), source.count("\n", 0, offset) + 1,
                            language, text.strip("\n"))


def find_block(page, words):
    """The page's one block that has these words. A fence marked `text` holds no commands."""
    found = [block for block in all_blocks()
             if block.page == page and block.language != "text" and words in block.text]
    if len(found) != 1:
        raise LookupError(f"{page} has {len(found)} blocks with '{words}', and must have one")
    return found[0]


if __name__ == "__main__":
    print(find_block(*sys.argv[1:]).text)
