"""`make reference` writes docs/api.md from the docstrings, with griffe2md."""

import re

import griffe
import griffe2md

from shmreplay._table.choosing.options import DEFAULT_BETA
from tests.helpers.support import ROOT
from tests.project.public import MODULES, NEVER_CONSTRUCTED

FIRST = ["ReplayBuffer", "Writer", "VectorWriter", "Table", "TableWriter"]
INTRODUCTION = """# API reference

`make reference` writes this page from the docstrings. Any name that is not here is private.

Everything with a `close` is a context manager. Beside the errors that it lists, any call raises
`InputError` for an argument that it refuses, `ClosedError` on a closed handle, and
`MissingExtraError` if it needs an optional package.

Signatures also use these private names.

| Name | Stands for |
|---|---|
| `TableBase` | A `Table` or a `ReplayBuffer` |
| `_Source` | Either, a `Mixture` or a `ShardedBuffer` |
| `_Self` | The class that the call is made on |
| `Path` | A string or a path object |
| `Env`, `HasSpaces` | An env, a vector env, a `ParallelEnv` or an `AECEnv` |
| `HasEnvs` | A vector env |
| `Arrays` | A dict of NumPy arrays |
| `GoalFunction` | A function of the achieved goals, the desired goals and the extras |
| `_Dataset`, `_Columns` | A `MinariDataset`; a dict, an HDF5 file or a DataFrame |
| `OptionsBesideExtras` | `BufferOptions` without `extras` |
| `OptionsBesideCount` | `BatchOptions` without `count` |
"""


def load():
    options = {"returns_named_value": False, "returns_multiple_items": False, "warnings": False}
    return griffe.load(
        "shmreplay",
        search_paths=[ROOT],
        docstring_parser="google",
        docstring_options=options,
        allow_inspection=False,
        resolve_aliases=True,
    )


def public(module):
    names = module.exports or [name for name in module.members if not name.startswith("_")]
    names = sorted(names, key=lambda name: FIRST.index(name) if name in FIRST else len(FIRST))
    return [module[name] for name in names if not module[name].is_module]


def members(value):
    found = value.all_members.items() if value.is_class else ()
    return {name: member for name, member in found if not name.startswith("_")}


def section(value, owners):
    """`owners` has the name under which each object has been shown, so that none is shown twice."""
    shared = {
        n: owners[m.canonical_path] for n, m in members(value).items() if m.canonical_path in owners
    }
    own = [
        name for name, member in members(value).items() if name not in shared and member.docstring
    ]
    config = {
        "heading_level": 3,
        "summary": False,
        "members": sorted(own) or False,
        "inherited_members": own,
        "show_bases": value.path.startswith("shmreplay.errors"),
        "members_order": "alphabetical",
        "show_root_full_path": False,
        "show_root_members_full_path": False,
        "show_object_full_path": False,
        "merge_init_into_class": value.name not in NEVER_CONSTRUCTED,
        "line_length": 100,
    }
    text = griffe2md.render_object_docs(value, config, format_md=True)
    text = re.sub(
        r"\[([\w*.\\]+)\]\(#[\w.]+\)", r"\1", text
    )  # its anchors are for a site generator
    text = re.sub(r"<code>(.*?)</code>", lambda code: f"`{code[1]}`".replace("\\", ""), text)
    text = text.replace("DEFAULT_BETA", str(DEFAULT_BETA))
    owners.update({value[name].canonical_path: value.name for name in own})
    for owner in dict.fromkeys(shared.values()):
        names = ", ".join(f"`{name}`" for name in sorted(shared) if shared[name] == owner)
        text += f"\nAs on [`{owner}`](#{owner.lower()}): {names}.\n"
    if value.name.endswith("Options"):
        keys = sorted(members(value).items())
        text += "\n" + ", ".join(f"`{name}: {key.annotation}`" for name, key in keys) + "\n"
    return text


def render():
    package, owners, contents, sections = load(), {}, [], []
    for name in MODULES:
        module = package[name[1:]] if name else package
        values = [v for v in public(module) if v.name != "ShmReplayError" or name]
        values = [v for v in values if v.name != "Batch" or not name]
        links = ", ".join(f"[{value.name}](#{value.name.lower()})" for value in values)
        contents.append(f"| `{module.path}` | {links} |")
        sections.append(f"## `{module.path}`\n\n{module.docstring.value}\n")
        sections += [section(value, owners) for value in values]
    return "\n".join([INTRODUCTION, "| Module | Names |", "|---|---|", *contents, "", *sections])


if __name__ == "__main__":
    (ROOT / "docs/api.md").write_text(render())
