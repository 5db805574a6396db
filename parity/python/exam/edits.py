"""Rewrites a subject harmlessly, and plants a fault in one of its lines.

A subject gives its harmless rewritings in comments: `line  # or: other line`. The faults know nothing of any subject.
"""

import random
import re
from collections.abc import Callable

Change = str | Callable[[re.Match[str], random.Random], str]


def _other_number(match: re.Match[str], rng: random.Random) -> str:
    number = float(match[0])
    factors = [0.5, 0.9, 0.99] if 0.4 < abs(number) <= 1 else [0.5, 0.9, 1.01, 1.2, 2]
    return f"{number * rng.choice(factors):.4}"


_ASSIGNMENT = r"^(\s+(?:[a-z_]+ = |return ))(?!.*(?:range|slice|tuple|nn\.[A-Z]|keras|lambda))([^,]+|.*\))$"

# A pattern, and what one of its matches becomes.
_FAULTS: list[tuple[str, Change]] = [
    *[(r"(?<![\w.])\d+\.\d+", _other_number)] * 6,
    (r"(?<![\w.])\d+(?![\w.])", lambda match, rng: str(int(match[0]) + 1)),
    (r"\bTrue\b", "False"),
    (r"\bFalse\b", "True"),
    (r" \+ ", " - "),
    (r" - ", " + "),
    (r"\bmean\(", "sum("),
    (r"\.sum\(", ".mean("),
    (r"\.abs\(", ".square("),
    (r"\b(relu|silu|softplus)\(", "gelu("),
    (r"\btanh\(", "sigmoid("),
    (r"nn\.(ReLU|Tanh|ELU|Softplus|GELU|SiLU)\(\)", "nn.Mish()"),
    (r"\bAdamW\(", "Adam("),
    (r"\bAdam\(", "AdamW("),
    (r"(nn\.(?:Layer|Group|Batch)Norm\w*\([^()]*)\)", r"\1, eps=0.001)"),
    (r"(nn\.BatchNorm\w*\([^()]*)\)", r"\1, momentum=0.01)"),
    (r"(nn\.Conv\w*\([^()]*)\)", r'\1, padding_mode="reflect")'),
    (r"(nn\.Linear\([^()]*)\)", r"\1, bias=False)"),
    (r"(F\.cross_entropy\(.*)\)$", r"\1, label_smoothing=0.1)"),
    (r"(optim\.\w+\(.+)\)$", r"\1, weight_decay=0.05)"),
    (r"\.detach\(\)", ""),
    (r"^(\s+)[\w.]+\.(zero_grad|train|eval|step|zero_|clip_grad_\w+|normal_)\(.*\)$", r"\1pass"),
    (_ASSIGNMENT, r"\1(\2).detach()"),
    (_ASSIGNMENT, r"\1(\2) * 1.001"),
]


def rewritten(subject: str, rng: random.Random, share: float) -> list[str]:
    """The subject's lines, of which about `share` take one of their other forms."""
    lines = []
    for line in subject.splitlines():
        own, *others = (form.rstrip() for form in line.split("# or: "))
        indentation = own[: len(own) - len(own.lstrip())]
        lines.append(indentation + rng.choice(others) if others and rng.random() < share else own)
    return lines


def with_fault(lines: list[str], rng: random.Random) -> tuple[list[str], int]:
    """The lines with one of them changed, and that line's number."""
    while True:
        pattern, change = rng.choice(_FAULTS)
        code = [(index, line) for index, line in enumerate(lines) if not line.startswith(("import ", "from "))]
        matches = [(index, match) for index, line in code for match in re.finditer(pattern, line)]
        if matches:
            index, match = rng.choice(matches)
            new = match.expand(change) if isinstance(change, str) else change(match, rng)
            edited = lines[index][: match.start()] + new + lines[index][match.end() :]
            return [*lines[:index], edited, *lines[index + 1 :]], index + 1
