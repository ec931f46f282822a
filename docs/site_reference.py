"""A hook of MkDocs that writes the reference: every public name, and each verb's help."""

import inspect
import pkgutil
import textwrap
from collections import defaultdict

import click
import griffe
from mkdocs.structure.files import File
from public_names import commands, public_names

# A submodule has its own page. Any other name is on the page of the floor that defines it.
PAGES = {
    "arrays": ("Arrays", ["arrays"]),
    "layouts": ("Layouts and plans", ["layout", "planner"]),
    "programs": ("Programs", ["graph"]),
    "files": ("Files", ["storage"]),
    "running": ("Ranks, profiles and errors", ["executor", "service", "mpishard"]),
}
COSTS = "See their [costs and limits](../numpy-costs.md)."
PAGE_OF_FLOOR = {floor: page for page, (_, floors) in PAGES.items() for floor in floors}


def on_config(config):
    options = config.plugins["mkdocstrings"].config.handlers["python"]["options"]
    options["extensions"] = [{f"{__file__}:MadeAtImport": {}}]


def on_files(files, config):
    pages = {page: [f"# {title}"] for page, (title, _) in PAGES.items()}
    pages["command"] = ["# The command", *(_help(name, verb) for name, verb in commands())]
    numpys = defaultdict(list)
    for name in public_names():
        if "." not in name.name.removeprefix("ms."):  # Its members follow it.
            page = _page_of(name.value)
        if name.is_numpys:
            numpys[page].append(f"`{name.name}`")
        else:
            pages.setdefault(page, []).append(_entry(name))
    for page, parts in pages.items():
        if page in numpys:
            parts += ["## As in NumPy", ", ".join(numpys[page]), COSTS]
        files.append(File.generated(config, f"reference/{page}.md", content="\n\n".join(parts)))


def _page_of(value):
    if inspect.ismodule(value):
        return value.__name__.removeprefix("mpishard.")
    return PAGE_OF_FLOOR[value.__module__.removeprefix("mpishard.").partition(".")[0]]


def _entry(name):
    is_member = inspect.isclass(pkgutil.resolve_name(name.path.rpartition(".")[0]))
    level = 1 if inspect.ismodule(name.value) else 3 if is_member else 2
    parts = [f"{'#' * level} `{name.name}`", f"::: {name.path}"]
    if name.arguments:
        call = name.name.rpartition(".")[2] + name.arguments
        parts.insert(1, f"```python\n{textwrap.fill(call, 88, subsequent_indent='    ')}\n```")
    return "\n\n".join(parts)


def _help(name, verb):
    context = click.Context(verb, info_name=name, terminal_width=96)
    return f"## {name}\n\n```text\n{verb.get_help(context)}\n```"


class MadeAtImport(griffe.Extension):
    """Gives their docstrings to the names that are assigned, of which the source shows none."""

    def on_package(self, *, pkg, **_):
        for name in public_names():
            owner, _, last = name.path.rpartition(".")
            if owner == "mpishard.random" and last not in pkg["random"].members:  # Made in a loop.
                pkg["random"].set_member(last, griffe.Attribute(last))
            if name.doc and not name.is_numpys:
                found = pkg[name.path.removeprefix("mpishard.")]
                found.docstring = found.docstring or griffe.Docstring(name.doc)
