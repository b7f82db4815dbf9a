"""Writes docs/api.md from the package's docstrings. It reads the source, so it needs no build."""

import argparse
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/api.md"
HEAD = """\
<!-- `nox -s format` writes this page from the docstrings, so edit those. -->
# API reference

These are the public names of `import warpkiln as wk`. [The rules for every op](ops.md) apply to all
of them, and link to each op's error bound. `wk.reference` has the same ops in float64 torch.
[Switching from a peer](switching.md) covers `warpkiln.compat`.
"""


def public_names(module: griffe.Module, prefix: str = "") -> Iterator[tuple[str, griffe.Object]]:
    """The functions and classes of `__all__`, with those of `nn` in its place."""
    for name in map(str, module.exports):
        member = module[name].final_target if module[name].is_alias else module[name]
        if name == "nn":
            yield from public_names(member, "nn.")
        elif not member.is_module:
            yield prefix + name, member


def signature(name: str, function: griffe.Function) -> str:
    """Without annotations: nearly all say `Tensor`, and the docstring gives shapes and dtypes."""
    kinds = griffe.ParameterKind
    words: list[str] = []
    for parameter in function.parameters:
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind, "")
        if parameter.kind is kinds.keyword_only and not any(word[0] == "*" for word in words):
            words.append("*")
        default = "" if stars or parameter.default is None else f"={parameter.default}"
        if parameter.name not in ("self", "cls"):
            words.append(stars + parameter.name + default)
    call = f"wk.{name}({', '.join(words)})"
    return "```text\n" + textwrap.fill(call, 100, subsequent_indent=" " * 4) + "\n```"


def prose(member: griffe.Object) -> Iterator[str]:
    """The docstring's paragraphs, with its arguments as a table."""
    if not member.docstring:
        sys.exit(f"{member.path} is public, and needs a docstring")
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    for section in member.docstring.parse("google", **options):
        if section.kind is griffe.DocstringSectionKind.text:
            yield section.value
        elif section.kind is griffe.DocstringSectionKind.parameters:
            rows = ["| argument | meaning |", "|---|---|"]
            for argument in section.value:
                meaning = " ".join(argument.description.split()).replace("|", "\\|")
                rows.append(f"| `{argument.name}` | {meaning} |")
            yield "\n".join(rows)
        elif section.kind is griffe.DocstringSectionKind.returns:
            yield f"**Returns:** {section.value[0].description}"
        else:
            sys.exit(f"{member.path} has a docstring section other than Args and Returns")


def entry(name: str, member: griffe.Object) -> Iterator[str]:
    yield f"## `{name}`"
    if call := member if member.is_function else member.members.get("__init__"):
        yield signature(name, call)
    yield from prose(member)
    for key, method in member.members.items():
        if method.is_function and method.docstring and not key.startswith("_"):
            yield signature(f"{name}.{key}", method)
            yield from prose(method)


def page() -> str:
    package = griffe.load("warpkiln", search_paths=[ROOT / "python"], allow_inspection=False)
    names = dict(public_names(package))
    index = ", ".join(f"[`{name}`](#{name.lower().replace('.', '')})" for name in names)
    entries = [block for name, member in names.items() for block in entry(name, member)]
    return "\n\n".join([HEAD.rstrip(), textwrap.fill(index, 100), *entries]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if the page is out of date")
    if not parser.parse_args().check:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit("docs/api.md does not match the docstrings: run `nox -s format`")


if __name__ == "__main__":
    main()
