"""`python -m tests.manual [--update] PAGE...` runs pages' examples and checks what they print."""

import argparse
import sys
import textwrap
from pathlib import Path

from tests.helpers import offnet
from tests.manual import pages, running


def wrapped(output):
    """With long lines, such as errors' messages, broken so that they fit a page."""
    lines = output.rstrip().splitlines()
    return "".join(textwrap.fill(line, 96, break_on_hyphens=False) + "\n" for line in lines)


def check(page, update):
    if "ray" in pages.needs(page) and not offnet.is_isolated():
        options = ["--update"] if update else []
        return offnet.main([sys.executable, "-m", "tests.manual", *options, page]) == 0
    passed, text = True, page.read_text("utf-8")
    for mismatch in reversed(running.run(page)):
        print(f"{page}, {mismatch}")
        if update and mismatch.start is not None:
            end = mismatch.start + len(mismatch.shown)
            text = text[: mismatch.start] + wrapped(mismatch.printed) + text[end:]
            page.write_text(text, "utf-8")
        else:
            passed = False
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path)
    parser.add_argument("--update", action="store_true", help="write the outputs into the pages")
    arguments = parser.parse_args()
    results = [check(page, arguments.update) for page in arguments.pages]
    sys.exit(0 if all(results) else 1)
