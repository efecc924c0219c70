"""A sheet as a booktabs table."""

import re
from functools import cache

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from oclbench_reports.entries import TROUBLE, Entry
from oclbench_reports.sheet import Sheet

# Beyond pylatexenc's own: signs that it lacks, and characters that TeX would misread.
_OWN_RULES = {
    "✓": r"\ensuremath{\checkmark}",
    "✗": r"\ensuremath{\times}",
    "×": r"\ensuremath{\times}",  # the text forms of these two would bring a Type 3 font
    "†": r"\ensuremath{\dagger}",
    "↑": r"\ensuremath{\uparrow}",
    "↓": r"\ensuremath{\downarrow}",
    "|": r"\textbar",
    "−": r"\ensuremath{-}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(RULE_DICT, {ord(sign): code for sign, code in _OWN_RULES.items()}),
        "defaults",
    ],
    unknown_char_policy=lambda character: f"(U+{ord(character):04X})",
    unknown_char_warning=False,
)


@cache
def escape(text: str) -> str:
    encoded: str = _ENCODER.unicode_to_latex(" ".join(text.split()))
    return re.sub(r"-(?=-)", "-{}", encoded)  # or `--rerun` would print a dash


def to_latex(sheet: Sheet) -> str:
    labels, columns = len(sheet.corner), len(sheet.columns)
    environment = "table*" if columns > 4 else "table"
    is_crowded = any(entry.marks for entry in sheet.entries.by_cell.values())  # superscripts meet the spreads above
    body = []
    for section, members in sheet.sections:
        body.append(r"\midrule")
        if section:
            body.append(line([rf"\multicolumn{{{labels + columns}}}{{l}}{{\emph{{{escape(section)}}}}}"]))
        body += [line([*map(escape, each.labels), *(cell(entry) for _, entry in each.cells)]) for each in members]
    lines = [
        r"% Written by `bench report`. Needs \usepackage{amssymb,booktabs,graphicx}.",
        rf"\begin{{{environment}}}[tp]",
        r"\centering",
        rf"\caption{{{escape(sheet.caption)}}}",
        rf"\label{{tab:{sheet.name}}}",
        r"\smallskip",
        r"\scriptsize" if len(body) > 40 else r"\small",
        rf"\setlength{{\tabcolsep}}{{{3 if columns > 8 else 6}pt}}",
        *([r"\renewcommand{\arraystretch}{1.2}"] if is_crowded else []),
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * labels}{'c' * columns}}}",
        r"\toprule",
        *_header(sheet),
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _header(sheet: Sheet) -> list[str]:
    lines, labels = [], len(sheet.corner)
    for groups in sheet.header_groups:
        cells, rules, column = [""] * labels, [], labels
        for text, span in groups:
            cells.append(rf"\multicolumn{{{span}}}{{c}}{{{escape(text)}}}")
            if text:
                rules.append(rf"\cmidrule(lr){{{column + 1}-{column + span}}}")
            column += span
        lines += [line(cells), " ".join(rules)]
    return [*lines, line([escape(text) for text in (*sheet.corner, *(path[-1] for path in sheet.columns))])]


def line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def superscript(entry: Entry) -> str:
    marks = entry.marks.replace(TROUBLE, r"\dagger ").strip()
    return f"^{{{marks}}}" if marks else ""


def cell(entry: Entry) -> str:
    above = superscript(entry)
    if entry.shown is None:
        return escape(entry.text) + (f"${above}$" if above else "")
    mean, spread = entry.shown.parts(entry.decimals)
    if entry.is_best:
        mean = rf"\mathbf{{{mean}}}"
    below = rf"_{{\pm {spread}}}" if spread else ""
    return f"${mean}{below}{above}$"
