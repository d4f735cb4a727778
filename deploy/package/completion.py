"""Writes bash completion from what `millrace --help` and its commands print."""

import re
from collections.abc import Iterator

from build_tree import COMMANDS, HERE, output_of

OPTION = re.compile(r"^ {2,10}(?:(-\w),? *)?(--[\w-]+)?( [^ ])?", re.MULTILINE)


def _sections(text: str) -> Iterator[tuple[str, str]]:
    for match in re.finditer(r"^([A-Z][A-Z ]*):\n((?: .*\n)+)", text, re.MULTILINE):
        yield match[1], match[2]


def _cases(*command: str) -> Iterator[str]:
    commands: list[str] = []
    options: list[str] = []
    with_value: list[str] = []
    for title, body in _sections(output_of(COMMANDS[0], *command, "--help")):
        if title.endswith("COMMANDS"):
            commands += re.findall(r"^  ([a-z][\w-]*)", body, re.MULTILINE)
        for short, long, value in OPTION.findall(body):
            names = [name for name in (short, long) if name]
            options += names
            with_value += names if value else []
    yield (
        f'    "{" ".join(["millrace", *command])}") commands="{" ".join(commands)}" '
        f'options="{" ".join(options)}" with_value="{" ".join(with_value)}" ;;'
    )
    for name in commands:
        yield from _cases(*command, name)


def script() -> str:
    return (HERE / "completion.bash").read_text().replace("    # CASES", "\n".join(_cases()))
