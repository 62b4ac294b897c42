"""Reading commands, and the output that is shown for them, from the manual's pages."""

import re


def commands_of(page):
    """Each command, with the output that the page shows for it, or else an empty text."""
    for language, text in re.findall(r"^```(sh|console)\n(.*?)^```", page, re.M | re.S):
        if language == "sh":
            yield from ((line, "") for line in text.splitlines())
        else:
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M)


def is_shown_as(output, shown):
    """Whether the two are the same. A line of `...` stands for any lines."""
    pattern = "(?:.*\n)*".join(map(re.escape, shown.split("...\n")))
    return re.fullmatch(pattern, output) is not None
