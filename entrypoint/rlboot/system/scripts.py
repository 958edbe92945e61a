"""Read a command as a shell would, far enough to see which programs it starts. Nothing here runs anything."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from rlboot.system.procfs import SHELLS

LARGEST_SCRIPT = 1024 * 1024
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
# Words that stand before a program without being it, and the options and numbers that they take.
_PREFIX = re.compile(r"nohup|exec|time|setsid|stdbuf|nice|timeout|command|if|then|else|elif|do|while|until|[!{]")
_OPTION_OR_NUMBER = re.compile(r"-.*|[0-9.]+[smhd]?")
_OPTION_WITH_A_VALUE = re.compile(r"[-+][A-Za-z]*[oO]|--rcfile|--init-file")


@dataclass(frozen=True)
class Call:
    words: Sequence[str]
    env: Mapping[str, str]  # what was assigned on the way to it
    line: str = ""  # where it stands in a script, as in train.sh:12

    @property
    def program(self) -> str:
        return Path(self.words[0]).name


def calls_in(command: Sequence[str]) -> Iterator[Call]:
    """The command itself, then what its shell code and scripts start, as far as they can be read."""
    waiting, seen = [Call(command, {})], set()
    for call in waiting:
        env, words = _unwrapped(call.words)
        if words:
            yield Call(words, {**call.env, **env}, call.line)
        if words and (code := _shell_code(words)) not in seen:
            seen.add(code)
            file = next((word for word in words[:4] if script_text(word) == code), None)
            for number, inner in _simple_commands(code):
                waiting.append(Call(inner, {**call.env, **env}, f"{Path(file).name}:{number}" if file else call.line))


def split_env(command: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """What `env NAME=VALUE` or a bare NAME=VALUE sets, and the command behind that."""
    env, words, is_in_env = {}, list(command), False
    while words:
        if _ASSIGNMENT.fullmatch(words[0]):
            name, _, env[name] = words.pop(0).partition("=")
        elif Path(words[0]).name == "env" or (is_in_env and words[0].startswith("-")):
            is_in_env, option = True, words.pop(0)
            words = option.split()[1:] + words[option in ("-u", "--unset", "-C", "--chdir") :]  # -S has its own words
        else:
            break
    return env, words


def script_place(command: Sequence[str]) -> int | None:
    """Where the file stands that a shell or Python is given, or 0 for any other program."""
    program = Path(command[0]).name if command else ""
    if program in SHELLS:
        place, is_inline = _shell_operand(command)
        return None if is_inline else place
    if re.fullmatch(r"python[\d.]*", program):
        place = next((n for n, word in enumerate(command) if n and not re.fullmatch(r"-[BEIOSbsu]+", word)), None)
        return place if place and not command[place].startswith("-") else None
    return 0 if command and not command[0].startswith("-") else None


def script_in(command: Sequence[str]) -> str | None:
    place = script_place(command)
    return None if place is None else command[place]


def script_text(word: str) -> str:
    """The text of the script that a word of a command names, or nothing if it names none."""
    with suppress(OSError):
        if Path(word).is_file():
            with Path(word).open("rb") as file:
                content = file.read(LARGEST_SCRIPT)
            return "" if b"\0" in content else content.decode("utf-8-sig", "replace")
    return ""


def _unwrapped(command: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    env, words = split_env(command)
    if words[:3] == ["ray", "job", "submit"] and "--" in words:
        rest = words[words.index("--") + 1 :]
    elif words and _PREFIX.fullmatch(Path(words[0]).name):
        rest = words[
            next((n for n, word in enumerate(words) if n and not _OPTION_OR_NUMBER.fullmatch(word)), len(words)) :
        ]
    else:
        return env, words
    more, words = _unwrapped(rest)
    return env | more, words


def _shell_operand(command: Sequence[str]) -> tuple[int | None, bool]:
    """The place of the first word after a shell's options, and whether that word is code and not a file."""
    place, is_inline = 1, False
    while place < len(command) and command[place].startswith(("-", "+")):
        is_inline = is_inline or bool(re.fullmatch(r"-[A-Za-z]*c[A-Za-z]*", command[place]))
        place += 2 if _OPTION_WITH_A_VALUE.fullmatch(command[place]) else 1
    return place if place < len(command) else None, is_inline


def _shell_code(words: Sequence[str]) -> str:
    if Path(words[0]).name in SHELLS or words[0] in ("source", "."):
        place, is_inline = _shell_operand(words)
        return "" if place is None else words[place] if is_inline else script_text(words[place])
    text = script_text(words[0])
    return text if words[0].endswith(".sh") or re.match(r"#!.*\b(ba|da|z)?sh\b", text) else ""


def _simple_commands(code: str) -> Iterator[tuple[int, list[str]]]:
    """Each with the number of the line on which it begins."""
    number = 1
    for written in re.findall(r"(?:\\\r?\n|[^\n])*\n?", code):
        line, first, number = re.sub(r"\\\r?\n", " ", written), number, number + written.count("\n")
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()")
        lexer.whitespace_split = True
        words = []
        with suppress(ValueError):  # a quote that is closed on a later line
            for word in lexer:
                words.append(word)
        for is_operator, group in groupby(words, lambda word: bool(word) and not word.strip(";&|()")):
            if not is_operator:
                yield first, list(group)
