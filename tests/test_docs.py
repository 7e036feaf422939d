"""Every code block in the README and the manual runs, and prints what the page says."""

import re
import shlex
from pathlib import Path

import pytest

from truncstats.cli.main import main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sh|output)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(p.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace, printed = {}, ""
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            printed = capsys.readouterr().out
        elif language == "output":
            assert printed == code
        else:
            for program, *arguments in map(shlex.split, code.splitlines()):
                if program == "make":
                    assert f"make {arguments[0]}\n" in (ROOT / ".ci" / "run").read_text()
                else:
                    assert (program, main(arguments)) == ("truncstats", 0)
