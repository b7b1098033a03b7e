"""Every example in the manual runs, and prints what its page shows."""

import sys

import pytest

from tests.helpers.support import ROOT, need, need_posix, run, succeed
from tests.manual import pages

QUICK = {"README", "queues", "sampling", "tables"}


def cases():
    for page in filter(pages.has_examples, pages.PAGES):
        name = str(page.relative_to(ROOT).with_suffix("")).removeprefix("docs/")
        marks = [] if name in QUICK else [pytest.mark.slow]
        yield pytest.param(page, id=name, marks=marks)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", list(cases()))
def test_a_page_prints_what_it_shows(page):
    for module in pages.needs(page):
        need(module)
    if "```console" in page.read_text("utf-8"):
        need_posix("a POSIX shell")
    succeed([sys.executable, "-m", "tests.manual", page], timeout=590)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\nprint(1)\n```\n\n```text\n2\n```\n", "but it printed:\n1"),
        ("```python\nprint(1)\n```\n", "but it printed:\n1"),
        ("```python\n1 / 0\n```\n", "ZeroDivisionError"),
        ("<!-- numbers vary -->\n```console\n$ echo 3 rows\n4 steps\n```\n", "printed:\n3 rows"),
        ("```console\n$ false\n```\n", "`false` failed"),
    ],
)
def test_a_wrong_page_fails(text, complaint, tmp_path):
    (page := tmp_path / "page.md").write_text(text, "utf-8")
    done = run([sys.executable, "-m", "tests.manual", page])
    assert done.returncode == 1
    assert complaint in done.stdout + done.stderr
