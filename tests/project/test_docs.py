"""Every example in the docs runs, every link leads somewhere, and the reference is complete."""

import re
import sys

import pytest

import shmreplay as sr
from tests.helpers.support import ROOT, need, succeed
from tests.integrations.test_ray import OFFNET
from tests.project.public import MODULES, NEVER_CONSTRUCTED

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NEEDS = {
    "integrations": ["stable_baselines3", "jax", "mpe2", "pygame"],
    "offline": ["pyarrow"],
    "ray": ["ray"],
}


def examples(page):
    if page.name == "api.md":  # its blocks are signatures
        return []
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
            assert anchor in [re.sub("[`,.]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_is_up_to_date():
    need("griffe2md")
    from tests.project import reference

    assert (ROOT / "docs/api.md").read_text() == reference.render(), "run `make reference`"


def test_every_public_call_documents_its_arguments_and_its_result():
    need("griffe2md")
    from tests.project.reference import load, members, public

    package, checked = load(), 0
    values = [v for name in MODULES for v in public(package[name[1:]] if name else package)]
    for value in values + [m for v in values for m in members(v).values() if not m.is_attribute]:
        assert value.docstring, value.path
        if value.is_attribute or value.name in NEVER_CONSTRUCTED:
            continue
        sections = {part.kind.value: part.value for part in value.docstring.parsed}
        expected = [p.name for p in value.parameters if p.name not in ("self", "cls")]
        assert [p.name.lstrip("*") for p in sections.get("parameters", ())] == expected, value.path
        if value.is_function:
            assert ("returns" in sections) == (str(value.returns) not in ("None", "NoReturn"))
            # The parser takes all that comes before a colon for a type.
            assert all(r.annotation == value.returns for r in sections.get("returns", ())), (
                value.path
            )
        checked += len(expected)
    assert checked > 400
    for kind, name in (sr.Writer, "add_transition"), (sr.TableWriter, "add"):
        in_c, in_the_stub = (
            getattr(kind, name).__doc__,
            package[kind.__name__][name].docstring.value,
        )
        assert in_c.split() == in_the_stub.split()


def test_the_guarantees_name_tests_that_exist():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/*/*.py"))
    for name in re.findall(r"`(test_[\w.]+)`", (ROOT / "docs/guarantees.md").read_text()):
        assert any(ROOT.glob(f"tests/*/{name}")) or f"def {name}(" in tests, name
