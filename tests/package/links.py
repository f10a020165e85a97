#!/usr/bin/env python3
"""The docs name only files and headings that exist, and the README leads to every page."""
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FOLDERS = "adapters|bench|compare|docs|include|lib|providers|tests|tools"


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def links(page):
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        if "://" not in path:
            yield target, (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_resolve():
    for page in PAGES:
        for target, file, anchor in links(page):
            if not file.exists() or anchor and anchor not in anchors(file):
                yield f"{page.relative_to(ROOT)} links to {target}"


def named_sources_exist():
    for page in PAGES:
        for path in re.findall(rf"(?<![\w/.-])(?:{FOLDERS})/[\w/-]+\.(?:c|h|sh|py|md)\b",
                               page.read_text("utf-8")):
            if not (ROOT / path).exists():
                yield f"{page.relative_to(ROOT)} names {path}"


def the_readme_leads_to_every_page():
    linked = {file for _, file, _ in links(ROOT / "README.md")}
    for page in sorted(set(ROOT.glob("docs/*.md")) - linked):
        yield f"{page.relative_to(ROOT)} is left out"


def main():
    checks = [links_resolve, named_sources_exist, the_readme_leads_to_every_page]
    print(f"1..{len(checks)}")
    failed = False
    for number, check in enumerate(checks, 1):
        faults = [f"# {fault}" for fault in check()]
        print(f"{'not ok' if faults else 'ok'} {number} - {check.__name__}", *faults, sep="\n")
        failed |= bool(faults)
    return failed


if __name__ == "__main__":
    sys.exit(main())
