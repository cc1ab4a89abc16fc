"""MkDocs hooks for the navigation, files from outside, and parts of the reference."""

import importlib
import inspect
import posixpath
import re
from pathlib import Path

import click
import griffe
from mkdocs.structure.files import File

from feedmill.cli import _feedmill
from feedmill.compat.namespace import Namespace

PROJECT = Path(__file__).parents[1]
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
NAMESPACE = re.compile(r"^<!-- names of (\S+) as (\S+) -->$", re.MULTILINE)


def page_of(path):
    """The site's page for a path in the project."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return "project/" + path.lower().replace("readme", "start").removesuffix(".md") + ".md"


def relinked(markdown, path):
    """The text of a file in the project, with links that lead from its page to the others."""
    folder, page_folder = posixpath.dirname(path), posixpath.dirname(page_of(path)) or "."

    def target(link):
        return posixpath.relpath(page_of(posixpath.normpath(f"./{folder}/{link[0]}")), page_folder)

    return LINK.sub(target, markdown)


def on_config(config):
    """Each heading of index.md is a section, with the page that each of its rows begins with."""
    index = relinked((PROJECT / "docs/index.md").read_text("utf-8"), "docs/index.md")
    config.nav = [{"Contents": "index.md"}]
    for section in index.split("\n## ")[1:]:
        rows = re.findall(r"^\| \[(.+?)\]\((.+?)\)", section, re.MULTILINE)
        config.nav.append({section.partition("\n")[0]: [{title: page} for title, page in rows]})


def on_files(files, config):
    for path in [*PROJECT.glob("README*.md"), *PROJECT.glob("examples/*.py")]:
        name, text = path.relative_to(PROJECT).as_posix(), path.read_text("utf-8")
        text = relinked(text, name) if path.suffix == ".md" else f"# {name}\n\n```python\n{text}```"
        files.append(File.generated(config, page_of(name), content=text))


def on_page_markdown(markdown, page, **_):
    if page.file.generated_by:
        return markdown
    markdown = relinked(markdown, f"docs/{page.file.src_uri}")
    # In a table's code, GitHub needs a bar escaped, and MkDocs would show the backslash.
    markdown = re.sub(r"(?m)^\|.*", lambda row: row[0].replace(r"\|", "|"), markdown)
    if "<!-- commands -->" in markdown:
        root = click.Context(_feedmill, info_name="feedmill", terminal_width=90)
        markdown = markdown.replace("<!-- commands -->", "\n\n".join(help_of(root)))
    return NAMESPACE.sub(lambda line: "\n\n".join(names_of(*line.groups())), markdown)


def fenced(docstring):
    """Markdown would take a bare doctest for a quotation."""
    return re.sub(r"(?m)^>>>.*(\n.+)*", r"```pycon\n\g<0>\n```", docstring)


class FencedExamples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = fenced(obj.docstring.value)


def help_of(context):
    """The `--help` of a command, and of each below it."""
    yield f"## {context.command_path}\n\n```text\n{context.get_help()}\n```"
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            yield from help_of(click.Context(group.get_command(context, name), context, name))


def names_of(module_name, alias):
    """A reference of a `compat` module. Its names are made at run time, so mkdocstrings, which
    reads the source, does not see them."""
    first_names = {}

    def entry(name, value, level):
        anchor = module_name + name.removeprefix(alias)
        yield f'{"#" * level} `{name}` {{ id="{anchor}" }}'
        if isinstance(value, Namespace):
            yield from members(name, vars(value), level + 1)
        elif not callable(value):
            yield f"`{value!r}`"
        else:
            own = inspect.unwrap(getattr(value, "__func__", value))
            if (first := first_names.setdefault(own, (name, anchor)))[0] != name:
                yield f"The same as [`{first[0]}`](#{first[1]})."
                return
            yield f"```python\n{name}{signature(value)}\n```"
            yield fenced(inspect.getdoc(value) or "")
            if inspect.isclass(value):
                yield from members(name, methods(value), max(level + 1, 4))

    def members(name, values, level):
        public = {key: value for key, value in values.items() if not key.startswith("_")}
        for key in sorted(public, key=lambda key: isinstance(public[key], Namespace)):
            if not inspect.ismodule(public[key]):
                yield from entry(f"{name}.{key}", public[key], level)

    module = vars(importlib.import_module(module_name))
    return members(alias, {name: module[name] for name in module.get("__all__", module)}, 2)


def methods(cls):
    routines = inspect.getmembers(cls, lambda m: inspect.isfunction(m) or inspect.ismethod(m))
    return {name: method for name, method in routines if method.__module__.startswith("feedmill")}


def signature(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # An exception's is not known.
        return ""
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(plain))
