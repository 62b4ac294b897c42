"""Writes docs/api.md from the public modules' signatures and docstrings. `make docs` runs it.

The page quotes the source with the bodies left out, so it is the same on every version of Python.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from scripts import public_api

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """\
# API reference

`make docs` writes this page from the source. These modules are public: a later release may add to
them, and keeps what is here. Every other module may change. The version is `offerbook.__version__`.

| Module | What it holds |
|---|---|"""
RETURNED_TYPES = "Results hold these. Their attributes are public, and their modules are not."


def page() -> str:
    modules = public_api.modules()
    contents = [INTRODUCTION]
    for module in modules:
        summary = (inspect.getdoc(module) or "").partition("\n")[0]
        anchor = module.__name__.replace(".", "")
        contents.append(f"| [`{module.__name__}`](#{anchor}) | {summary} |")
    shown: dict[Any, str] = {}
    sections = [part for module in modules for part in _section(module, shown)]
    sections += ["## Returned types", RETURNED_TYPES]
    for cls in public_api.returned_types(shown):
        sections += [f"### `{cls.__name__}`", _fenced(class_stub(cls))]
    return "\n\n".join(["\n".join(contents), *sections]) + "\n"


def _section(module: ModuleType, shown: dict[Any, str]) -> Iterator[str]:
    """`shown` has the heading of each class and function so far, so that none is given twice."""
    yield f"## `{module.__name__}`"
    constants, repeats, definitions = [], [], []
    for name in public_api.public_names(module):
        value, dotted = getattr(module, name), f"{module.__name__}.{name}"
        if not _is_defined_by_us(value):
            constants.append(_assignment(module, name))
            continue
        original = inspect.unwrap(value)
        original = getattr(original, "__func__", original)
        if original in shown:
            repeats.append(f"- `{name}`: see `{shown[original]}`")
            continue
        shown[original] = dotted
        if inspect.isclass(value):
            for method_name, method in inspect.getmembers(value, inspect.isfunction):
                shown.setdefault(method, f"{dotted}.{method_name}")
        stub = class_stub(value) if inspect.isclass(value) else function_stub(original)
        definitions += [f"### `{dotted}`", _fenced(stub)]
    if constants:
        yield _fenced("\n".join(constants))
    if repeats:
        yield "\n".join(repeats)
    yield from definitions


def _fenced(code: str) -> str:
    # Not marked as Python, because the tests run every Python block of the manual.
    return f"```text\n{code}\n```"


def _is_defined_by_us(value: Any) -> bool:
    is_definition = inspect.isclass(value) or inspect.isroutine(inspect.unwrap(value))
    return is_definition and public_api.is_ours(value)


def _assignment(module: ModuleType, name: str) -> str:
    source = inspect.getsource(module)
    for statement in ast.parse(source).body:
        is_import = isinstance(statement, ast.ImportFrom)
        if name in public_api.names_defined(statement) and not is_import:
            text = _lines(source, statement.lineno, statement.end_lineno)
            return (
                text if public_api.names_defined(statement) == [name] else _with_value(module, name)
            )
    return _with_value(module, name)


def _with_value(module: ModuleType, name: str) -> str:
    value = getattr(module, name)
    return f"{name} = {value!r}" if isinstance(value, str | int | float) else name


def _lines(source: str, first: int, last: int | None) -> str:
    return "\n".join(source.splitlines()[first - 1 : last])


def _parsed(value: Any) -> tuple[str, Any]:
    source = textwrap.dedent(inspect.getsource(value))
    return source, ast.parse(source).body[0]


def _first_line(node: ast.stmt) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


def _header(source: str, node: ast.FunctionDef | ast.ClassDef) -> str:
    """The decorators, the `def` or `class` lines and the docstring."""
    if ast.get_docstring(node) is not None:
        return _lines(source, _first_line(node), node.body[0].end_lineno)
    body = node.body[0]
    if source.splitlines()[body.lineno - 1][: body.col_offset].strip():  # as in `def f(): ...`
        return _lines(source, _first_line(node), body.lineno)
    lines = _lines(source, _first_line(node), _first_line(body) - 1).splitlines()
    # Comments between the header and the first statement are about the body.
    while not lines[-1].strip() or lines[-1].lstrip().startswith("#"):
        lines.pop()
    return "\n".join(lines)


def function_stub(function: Any) -> str:
    return _header(*_parsed(function))


def class_stub(cls: type) -> str:
    """Its public fields and methods, with those of the bases that have no entry of their own."""
    fields: dict[str, str] = {}
    methods: dict[str, str] = {}
    for owner in public_api.our_bases(cls):
        if owner is not cls and public_api.is_exported(owner):
            continue
        source, node = _parsed(owner)
        for statement in node.body:
            name = next(iter(public_api.names_defined(statement)), "_")
            is_internal = name in ("internal_fields", *getattr(cls, "internal_fields", ()))
            if is_internal or (name.startswith("_") and name != "__init__"):
                continue
            if isinstance(statement, ast.FunctionDef):
                methods.setdefault(name, _header(source, statement))
            else:
                fields.setdefault(name, _field(source, statement))
    parts = ["\n".join([_header(*_parsed(cls)), *fields.values()]), *methods.values()]
    return "\n\n".join(parts)


def _field(source: str, statement: ast.stmt) -> str:
    """With the comments above it and beside it."""
    lines, first = source.splitlines(), statement.lineno
    while lines[first - 2].lstrip().startswith("#"):
        first -= 1
    return _lines(source, first, statement.end_lineno)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
