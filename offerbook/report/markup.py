"""Building pages in which text stays text, and which load nothing from anywhere."""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from catalog.files import replacing
from offerbook.output import printable


class Html(str):
    """Finished markup. Any other value is escaped on its way into a page."""


def _escaped(value: object) -> str:
    return escape(printable(str(value)))


def joined(parts: Iterable[object]) -> Html:
    """Return the parts one after another, each escaped unless it is already `Html`."""
    return Html("".join(part if isinstance(part, Html) else _escaped(part) for part in parts))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """Return an element. Write `class_` for `class` and `data_x` for `data-x`."""
    opening = name
    for keyword, value in attributes.items():
        attribute = keyword.rstrip("_").replace("_", "-")
        opening += f' {attribute}="{_escaped(value)}"'
    return Html(f"<{opening}>{joined(children)}</{name}>")


def with_code(text: str) -> Html:
    """Return a message in which what stood between backticks is set as code."""
    pieces = re.split(r"`([^`]+)`", text)
    return joined(tag("code", piece) if at % 2 else piece for at, piece in enumerate(pieces))


def folded(items: Sequence[Html], separator: str = "", shown: int = 5) -> Html:
    """Show the first few items, and keep the rest a click away."""
    in_view = Html(separator.join(items[:shown]))
    rest = items[shown:]
    if not rest:
        return in_view
    more = tag("details", tag("summary", f"{len(rest):,} more"), Html(separator.join(rest)))
    return joined([in_view, more])


def duration_text(hours: float) -> str:
    """Return text such as `25 h 7 min`, `3 h` or `40 s`."""
    if 0 < hours < 1 / 60:
        return f"{max(1, round(hours * 3600))} s"
    whole_hours, minutes = divmod(round(hours * 60), 60)
    if not minutes:
        return f"{whole_hours:,} h"
    return f"{whole_hours:,} h {minutes} min" if whole_hours else f"{minutes} min"


def counted(count: int, noun: str) -> str:
    """Return text such as `1 task` or `1,200 tasks`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _policy_hash(code: str) -> str:
    """Return what a Content-Security-Policy needs to allow exactly this inline code."""
    digest = hashlib.sha256(code.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


def write_page(path: Path, name: str, scripts: Sequence[str], **fields: object) -> int:
    """Fill the template `name` and write it whole. Return the page's size in bytes."""
    style = _asset("page.css") + _asset(f"{name}.css")
    script = "\n".join(map(_asset, scripts))
    values = {key: joined([value]) for key, value in fields.items()}
    policy = (
        f"default-src 'none'; style-src {_policy_hash(style)}; script-src {_policy_hash(script)}"
    )
    page = Template(_asset("page.html")).substitute(
        title=values["title"],
        policy=policy,
        style=style,
        script=script,
        body=Template(_asset(f"{name}.html")).substitute(values),
    )
    with replacing(path) as partial:
        return partial.write_bytes(page.encode(errors="replace"))
