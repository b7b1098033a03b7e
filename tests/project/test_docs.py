"""Every example in the docs runs, every link leads somewhere, and the reference is complete."""

import re
import sys

import pytest

from tests.helpers.support import ROOT, need, succeed
from tests.integrations.test_ray import OFFNET

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NEEDS = {
    "integrations": ["stable_baselines3", "jax", "mpe2"],
    "offline": ["pyarrow"],
    "ray": ["ray"],
}


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_a_pages_examples_run_as_one_script(page, tmp_path):
    for module in NEEDS.get(page.stem, ()):
        need(module)
    (script := tmp_path / "example.py").write_text("\n".join(examples(page)))
    if page.stem == "ray":
        succeed([*OFFNET, script])
    else:
        assert "Traceback" not in succeed([sys.executable, script], cwd=tmp_path).stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_reference_has_every_public_signature():
    reference = (ROOT / "docs/api.md").read_text()
    for line in (ROOT / "tests/project/surface.txt").read_text().splitlines():
        path, name, arguments = re.match(r"([\w.]*)\.(\w+)(\(.*\))?", line).groups("")
        inherited = re.search(
            r"integrations\.\w+\.|cli|VectorWriter.add_transition\b", f"{path}.{name}"
        ) and not re.fullmatch(r".*integrations\.\w+", path)
        if not inherited:
            assert name + (arguments if name != "add_transitions" else "") in reference, line


def test_the_guarantees_name_tests_that_exist():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/*/*.py"))
    for name in re.findall(r"`(test_[\w.]+)`", (ROOT / "docs/guarantees.md").read_text()):
        assert any(ROOT.glob(f"tests/*/{name}")) or f"def {name}(" in tests, name
