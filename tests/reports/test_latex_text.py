"""Any text, through a real LaTeX, with only the packages that a table's first line names."""

import random
import re
import subprocess
from pathlib import Path

import pytest
from pylatexenc.latexencode import get_builtin_uni2latex_dict

from oclbench_reports.writers.document import PREAMBLE
from oclbench_reports.writers.latex_text import escape
from support import program

PAPER = r"\documentclass{article}\usepackage{amssymb,booktabs,graphicx}\pagestyle{empty}"
BLOCKS = [(0, 0x530), (0x1E00, 0x2800), (0xFB00, 0xFB07), (0xFF00, 0xFF60), (0x1D400, 0x1D800)]
TRIED = sorted({*get_builtin_uni2latex_dict(), *(at for block in BLOCKS for at in range(*block))})
CHARACTERS = [chr(at) for at in TRIED if at < 0xA0 or at % 40 == 0 or "U+" not in escape(chr(at))]
NAMES = ["Wałęsa", "Метод", "«ER»", "Μέθοδος", "日本語", "طريقة جديدة", "👩‍🔬 #️⃣", "e\u0301\u0323", "z" + "\u0301" * 400]
NAMES += ["a\x00\x07\x1b\x7f\x85b", "\ud800\ufffd\uffff", "\u0301x \u200b \u202e%\u0489"]


def typeset(body, engine="pdflatex", preamble=PAPER + r"\begin{document}", passes=1):
    """The text of the PDF. No character may be missing from its font."""
    Path("paper.tex").write_text(f"{preamble}\n{body}\n\\end{{document}}", encoding="utf-8")
    for _ in range(passes):
        command = [program(engine), "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[done.stdout.find("\n!") :][:1000]
    assert not re.findall("Missing character.*", Path("paper.log").read_text(errors="replace"))
    return subprocess.check_output([program("pdftotext"), "paper.pdf", "-"], text=True, errors="replace")


def table(text):
    """As a caption, which is also written to a file and read back, and at the start of a row."""
    code = escape(text)
    rows = rf"\begin{{tabular}}{{l}}x\\{code}\end{{tabular}}"
    return rf"\begin{{table}}[h]\caption{{{code}}}{rows}\end{{table}}\clearpage"


@pytest.mark.parametrize(("engine", "passes"), [("pdflatex", 2), ("lualatex", 1)])
def test_every_character_compiles_in_a_caption_and_a_cell(engine, passes):
    mixed = random.Random(0).choices([*CHARACTERS, *map(chr, range(0x300, 0x332)), *NAMES], k=500)
    everything = [f"{each} " for each in CHARACTERS] + mixed
    texts = ["".join(everything[at : at + 50]) for at in range(0, len(everything), 50)]
    typeset(r"\listoftables" + "\n".join(map(table, [*texts, *NAMES])), engine, passes=passes)


def test_letters_are_drawn_and_the_rest_is_named():
    lines = ["Метод тс", "Dvořák", "α ＥＲ ⅓", "日本 😀\ufe0f", "a\x07b\u200bc", r"\input{x} 5% --a !`"]
    found = typeset("\\par\n".join(map(escape, lines))).split("\n")
    assert found[0] == "Metod ts"  # the Cyrillic font names its letters in Latin
    assert re.sub("[^a-z]", "", found[1].lower().replace("ř", "r").replace("á", "a")) == "dvorak"
    assert found[2:6] == ["α ER 1/3", "(U+65E5)(U+672C) (U+1F600)", "a(U+0007)bc", r"\input{x} 5% --a !‘"]
    assert not any("U+" in escape(name) for name in ("Wałęsa", "«ER»", "Μέθοδος", "Їжак ў ѓ", "Nguyễn Việt", "Ștefan"))


def test_a_document_can_take_over_other_scripts():
    Path("macros.tex").touch()
    Path("fonts.tex").write_text(r"\newcommand{\benchtext}[1]{\typeout{GIVEN \detokenize{#1}.}own}")
    found = typeset(table("ER (طريقة جديدة), α, Метод 2"), preamble=PREAMBLE)
    assert "ER (own), α, own 2" in found
    given = re.findall("GIVEN (.*)\\.", Path("paper.log").read_text(errors="replace"))
    assert set(given) == {"طريقة جديدة", "Метод"}


def test_a_caption_too_long_for_tex_to_measure_is_printed_whole():
    captions = (rf"\begin{{table}}\caption{{{escape(text)}}}\end{{table}}" for text in ("日" * 380, "word " * 700))
    found = typeset("".join(captions))
    assert (found.count("(U+65E5)"), found.count("word")) == (380, 700)
