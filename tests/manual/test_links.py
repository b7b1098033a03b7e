"""What the manual points to exists."""

import re

import pytest

from tests.helpers.support import ROOT
from tests.manual.pages import PAGES


def anchors(page):
    text = re.sub(r"^```.*?^```$", "", page.read_text("utf-8"), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", text, re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w.-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        # The anchors of the reference exist only on the site, where `make docs` checks them.
        if anchor and not anchor.startswith("shmreplay."):
            assert anchor in anchors(target)


def test_the_guarantees_name_tests_that_exist():
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/*/*.py"))
    for name in re.findall(r"`(test_[\w.]+)`", (ROOT / "docs/guarantees.md").read_text("utf-8")):
        assert any(ROOT.glob(f"tests/*/{name}")) or f"def {name}(" in tests, name
