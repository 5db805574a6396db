"""The cases in scripts/, each against its truth.json."""

import json
from pathlib import Path

import pytest

from checking import confirmed, report_of, summary


def cases():
    for file in sorted((Path(__file__).parent / "scripts").glob("*/truth.json")):
        truths = json.loads(file.read_text())
        for truth in truths if isinstance(truths, list) else [truths]:
            yield pytest.param(file.parent, truth, id=f"{file.parent.name} {truth.get('name', '')}".strip())


@pytest.mark.parametrize(("folder", "truth"), list(cases()))
def test_a_case_gives_its_true_verdict_and_causes(folder, truth, request):
    python = request.getfixturevalue("warm_keras" if folder.name.startswith("keras") else "warm_torch")
    report = report_of(folder, *(side.removeprefix("python ") for side in truth["sides"]), "--python", python)
    steps = truth["diverges_at"] if isinstance(truth["diverges_at"], list) else [truth["diverges_at"]]
    assert (report["first"] or {}).get("step") in steps, summary(report)
    assert len(confirmed(report)) == len(truth["causes"]), summary(report)
    for lines in truth["causes"]:
        assert any(cause["source"] in lines for cause in confirmed(report)), summary(report)
    for words in truth.get("says", []):
        assert any(word in json.dumps(confirmed(report)) for word in words), summary(report)
    if folder.name == "compile_dropout_inductor":
        assert any("share" in note for note in report["notes"])
