"""Lays a pair of scripts out as people keep them, so that comparing their texts does not give the fault away."""

import ast
import random
import re
from collections.abc import Callable

# By file: each line's text, and the number that it had in the script, or 0.
Files = dict[str, list[tuple[str, int]]]


def one_file(lines: list[str], rng: random.Random) -> Files:
    return {"train.py": [(line, number) for number, line in enumerate(lines, 1)]}


def renamed(lines: list[str], rng: random.Random) -> Files:
    """Each side has names and comments of its own, so that hardly a line is on both."""

    def word() -> str:
        return "_".join("".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(2))

    nodes = list(ast.walk(ast.parse("\n".join(lines))))
    names = {each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    names -= {each.attr for each in nodes if isinstance(each, ast.Attribute)}
    names -= {each.arg for each in nodes if isinstance(each, ast.keyword)}
    new = {name: word() for name in sorted(names)}
    worded = [re.sub(r'(?<![\w."])\w+(?![\w"])', lambda match: new.get(match[0], match[0]), line) for line in lines]
    return one_file([f"{line}  # {word()} {word()} {word()}" for line in worded], rng)


def with_log_lines(lines: list[str], rng: random.Random) -> Files:
    """They name settings, and give other values on each side."""
    starts = {each.lineno for each in ast.walk(ast.parse("\n".join(lines))) if isinstance(each, ast.Assign)}
    logged = []
    for number, line in enumerate(lines, 1):
        if number in starts and rng.random() < 0.2:
            setting = rng.choice(["lr", "eps", "momentum", "weight_decay", "seed", "loss"])
            indentation = line[: len(line) - len(line.lstrip())]
            logged.append((f'{indentation}print("{setting} =", {rng.choice([0.1, 0.01, 1e-05, 0.9])})', 0))
        logged.append((line, number))
    return {"train.py": logged}


def in_two_files(lines: list[str], rng: random.Random) -> Files:
    numbered = one_file(lines, rng)["train.py"]
    last = ast.parse("\n".join(lines)).body[-1].lineno - 1
    return {"parts.py": numbered[:last], "train.py": [("from parts import *", 0), *numbered[last:]]}


def configured(lines: list[str], rng: random.Random) -> Files:
    """All its floats come from a JSON file."""
    script, entries = [("import json", 0), ('CONFIG = json.load(open("config.json"))', 0)], []
    for number, line in enumerate(lines, 1):
        parts = re.split(r"((?<![\w.])\d+\.\d+(?![\w.]))", line)
        for place in range(1, len(parts), 2):
            entries.append((f'  "{number}/{place}": {parts[place]},', number))
            parts[place] = f'CONFIG["{number}/{place}"]'
        script.append(("".join(parts), number))
    return {"train.py": script, "config.json": [("{", 0), *entries, ('  "name": "run"', 0), ("}", 0)]}


FORMS: list[Callable[[list[str], random.Random], Files]] = [
    one_file,
    renamed,
    with_log_lines,
    in_two_files,
    configured,
]
