"""Finds the examples in a page of the manual. docs/internals.md says how to write one."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from tests.helpers.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
_BLOCK = re.compile(r"^((?:<!--.*-->\n+)*)```(\w*).*\n((?s:.*?))^```$", re.M)
_KNOWN_MARKS = re.compile(
    r"numbers vary|fails|killed here|as changed above|while `.+` runs|needs: [\w, ]+"
    r"|a LeRobot dataset is in \w+"
)


@dataclass
class Block:
    language: str
    text: str
    marks: list[str]  # the comments just above it
    start: int  # where `text` lies in the page
    line: int
    output: "Block | None" = None  # the text block that shows what it prints

    @property
    def file(self):
        """The name in a first line such as `# train.py`."""
        found = re.match(r" ?# ([\w.]+\.py)\n", self.text)
        return found[1] if found else None

    @property
    def is_cell(self):
        return self.language == "python" and not self.file


def blocks(text):
    found = []
    for match in _BLOCK.finditer(text):
        marks = re.findall(r"<!-- (.*) -->", match[1])
        line = text.count("\n", 0, match.start(3))
        for mark in marks:
            assert _KNOWN_MARKS.fullmatch(mark), f"line {line}: unknown mark: {mark}"
        block = Block(match[2], match[3], marks, match.start(3), line)
        if block.language == "text" and _is_output_of(found, block, text):
            found[-1].output = block
        else:
            found.append(block)
    return found


def _is_output_of(earlier, block, text):
    if not earlier or not earlier[-1].is_cell or earlier[-1].output:
        return False
    between = text[earlier[-1].start + len(earlier[-1].text) : block.start]
    return "\n#" not in between  # no heading


def has_examples(page: Path):
    return any(block.language in ("python", "console") for block in blocks(page.read_text("utf-8")))


def needs(page: Path):
    """The optional packages that the page names in `<!-- needs: torch, pyarrow -->`."""
    found = re.search(r"<!-- needs: (.*) -->", page.read_text("utf-8"))
    return found[1].split(", ") if found else []


def matches(shown, printed, numbers_vary):
    """Spacing is free, and `...` stands for any text."""
    if numbers_vary:
        shown, printed = _without_numbers(shown), _without_numbers(printed)
    pattern, printed = " ".join(shown.split()), " ".join(printed.split())
    pieces = [re.escape(piece.strip()) for piece in pattern.split("...")]
    return re.fullmatch(".*".join(pieces), printed) is not None


def _without_numbers(text):
    """Lines that differ only in their numbers count as one, since how many there are may vary."""
    text = re.sub(r"\[[#.]{10,}\]", "[bar]", text)  # in `shmreplay top`, as is a process's state
    text = re.sub(r"(?<=\d  ) *(running|idle|waiting for \w+) *$", "state", text, flags=re.M)
    text = re.sub(r"(?<=held) +(terminated|none) *$", " end", text, flags=re.M)  # in `episodes`
    text = re.sub(r"-?\d+(,\d{3})*(\.(?!\.)\d*)?(e[-+]\d+)?", "0", text)
    text = re.sub(r"(?<=\[) +| +(?=[],])", "", text)  # NumPy's alignment
    lines = [" ".join(line.split()) for line in text.splitlines()]
    return "\n".join(line for line, _ in itertools.groupby(lines))
