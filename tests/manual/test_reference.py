"""The reference is complete, each of its entries stands by itself, and its examples are true."""

import doctest
import functools
import importlib
import inspect
import re

import pytest

import shmreplay as sr
from tests.helpers.support import ROOT, need
from tests.project.public import MODULES, NEVER_CONSTRUCTED

PAGES = sorted(ROOT.glob("docs/reference/*.md"))
EXAMPLE_NEEDS = {"Recorder": "pyarrow", "to_tensors": "torch"}
SLOW_EXAMPLES = {"Recorder", "RolloutPool", "to_tensors"}


@functools.cache
def package():
    """The source as the site reads it, which imports no optional package."""
    return need("griffe").load(
        "shmreplay",
        search_paths=[ROOT],
        docstring_parser="google",
        docstring_options={"returns_named_value": False, "returns_multiple_items": False},
        allow_inspection=False,
        resolve_aliases=True,
    )


def public_names():
    """Each public class, function and alias, by its dotted name."""
    found = {}
    for suffix in MODULES:
        module = package()[suffix[1:]] if suffix else package()
        names = module.exports or [name for name in module.members if not name.startswith("_")]
        found |= {f"{module.path}.{n}": module[n] for n in names if not module[n].is_module}
    return found


def entries():
    """The public names with their members, apart from attributes that their class describes."""
    found = public_names()
    for path, value in list(found.items()):
        if value.is_class:
            for name, member in value.all_members.items():
                if not name.startswith("_") and (member.docstring or not member.is_attribute):
                    found[f"{path}.{name}"] = member
    return found


def sections(value):
    return {part.kind.value: part.value for part in value.docstring.parsed}


@pytest.mark.slow
def test_every_public_name_is_on_a_page():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    anchors = re.findall(r'<a id="([\w.]+)">', text)
    # For each class or module that a page shows, the members that it lists, if not all are shown.
    shown = {
        path: re.findall(r"- (\w+)", options)
        for path, options in re.findall(r"^::: (\S+)\n((?: .*\n)*)", text, re.M)
    }

    def is_shown(path):
        parent, _, name = path.rpartition(".")
        if path in shown:
            return True
        if shown.get(parent):
            return name in shown[parent]
        return bool(parent) and is_shown(parent)

    assert [path for path in entries() if path not in anchors and not is_shown(path)] == []
    for name in NEVER_CONSTRUCTED:
        assert re.search(
            rf"::: shmreplay[.\w]*\.{name}\n( .*\n)* +merge_init_into_class: false", text
        )


@pytest.mark.slow
def test_the_index_lists_every_public_name():
    linked = set(re.findall(r"#(shmreplay\.[\w.]+)\)", (ROOT / "docs/api.md").read_text("utf-8")))
    assert linked == public_names().keys() - {"shmreplay.ShmReplayError"}  # listed with the errors


@pytest.mark.slow
def test_every_public_call_documents_its_arguments_and_its_result():
    checked = 0
    for path, value in entries().items():
        assert value.docstring, path
        if value.is_attribute or value.name in NEVER_CONSTRUCTED:
            continue
        parts = sections(value)
        expected = [p.name for p in value.parameters if p.name not in ("self", "cls")]
        assert [p.name.lstrip("*") for p in parts.get("parameters", ())] == expected, path
        if value.is_function:
            assert ("returns" in parts) == (str(value.returns) not in ("None", "NoReturn")), path
            # The parser takes all that comes before a colon for a type.
            assert all(r.annotation == value.returns for r in parts.get("returns", ())), path
        checked += len(expected)
    assert checked > 400


@pytest.mark.slow
def test_no_entry_sends_the_reader_to_another():
    for path, value in entries().items():
        text = " ".join(value.docstring.value.split())
        assert not re.search(r"\bAs (for|in|on)\b|\bas (for|in|on) `|Likewise", text), path


@pytest.mark.parametrize("name", [name for name in sr.typing.__all__ if name.endswith("Options")])
def test_a_set_of_options_names_its_keys(name):
    options = getattr(sr.typing, name)
    named = re.findall(r"`(\w+)`", options.__doc__.partition("Its keys are")[2])
    assert named == sorted(options.__annotations__)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", MODULES, ids=lambda suffix: f"shmreplay{suffix}")
def test_help_shows_what_the_reference_shows(suffix):
    """This covers inherited and decorated methods, and those in C, whose stub the site reads."""
    if MODULES[suffix]:
        need(MODULES[suffix])
    module, names = importlib.import_module(f"shmreplay{suffix}"), public_names()
    for path, value in entries().items():
        parts = path.removeprefix(f"{module.__name__}.").split(".")
        is_here = f"{module.__name__}.{parts[0]}" in names
        if is_here and (not value.is_attribute or "property" in value.labels):
            shown = inspect.getdoc(functools.reduce(getattr, parts, module)) or ""
            assert shown.split() == value.docstring.value.split(), path


def examples():
    """The docstrings that have examples. They are read as text, so that nothing is imported."""
    for file in sorted(ROOT.glob("shmreplay/**/*.py*")):
        if file.suffix not in (".py", ".pyi"):
            continue
        source = file.read_text("utf-8")
        for match in re.finditer(r'^ *Examples:\n(.*?)"""', source, re.M | re.S):
            name = re.findall(r"^ *(?:def|class) (\w+)", source[: match.start()], re.M)[-1]
            marks = [pytest.mark.slow] if name in SLOW_EXAMPLES else []
            yield pytest.param(name, match[1], id=f"{file.stem}.{name}", marks=marks)


@pytest.mark.parametrize(("name", "text"), list(examples()))
def test_an_example_prints_what_it_shows(name, text, tmp_path, monkeypatch):
    if name in EXAMPLE_NEEDS:
        need(EXAMPLE_NEEDS[name])
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, name, None, 0)
    report = []
    result = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert result.attempted and not result.failed, "".join(report)
