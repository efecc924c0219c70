"""A sheet as a booktabs table."""

import re
from itertools import groupby

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from oclbench_reports.sheet import Entry, Sheet

# Beyond pylatexenc's own: signs that it lacks, and characters that TeX would misread.
_OWN_RULES = {
    "✓": r"\ensuremath{\checkmark}",
    "✗": r"\ensuremath{\times}",
    "↑": r"\ensuremath{\uparrow}",
    "↓": r"\ensuremath{\downarrow}",
    "|": r"\textbar",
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


def escape(text: str) -> str:
    encoded: str = _ENCODER.unicode_to_latex(" ".join(text.split()))
    return re.sub(r"-(?=-)", "-{}", encoded)  # or `--rerun` would print a dash


def to_latex(sheet: Sheet) -> str:
    labels, columns = len(sheet.corner), len(sheet.column_labels)
    environment = "table*" if columns > 5 else "table"
    body = [
        _line([*map(escape, label), *map(_cell, entries)])
        for label, entries in zip(sheet.row_labels, sheet.entries, strict=True)
    ]
    lines = [
        r"% Written by `bench report`. Needs \usepackage{amssymb,booktabs,graphicx}.",
        rf"\begin{{{environment}}}[t]",
        r"\centering",
        rf"\caption{{{escape(sheet.caption)}}}",
        rf"\label{{tab:{sheet.name}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * labels}{'c' * columns}}}",
        r"\toprule",
        *_header(sheet),
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _header(sheet: Sheet) -> list[str]:
    lines, labels = [], len(sheet.corner)
    for depth in range(1, len(sheet.column_labels[0])):
        cells, rules, column = [""] * labels, [], labels
        for path, members in groupby(sheet.column_labels, key=lambda path: path[:depth]):
            span = len(list(members))
            cells.append(rf"\multicolumn{{{span}}}{{c}}{{{escape(path[-1])}}}")
            if path[-1]:
                rules.append(rf"\cmidrule(lr){{{column + 1}-{column + span}}}")
            column += span
        lines += [_line(cells), " ".join(rules)]
    return [
        *lines,
        _line([escape(text) for text in (*sheet.corner, *(path[-1] for path in sheet.column_labels))]),
    ]


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(entry: Entry) -> str:
    marks = (f"({entry.short_count})" if entry.short_count else "") + (r"\dagger" if entry.has_trouble else "")
    above = f"^{{{marks}}}" if marks else ""
    if entry.summary is None:
        return escape(entry.placeholder) + (f"${above}$" if above else "")
    mean = f"{entry.summary.mean:z.2f}"
    below = "" if entry.summary.spread is None else rf"_{{\pm {entry.summary.spread:.2f}}}"
    if entry.is_best:
        mean = rf"\mathbf{{{mean}}}"
    return f"${mean}{below}{above}$"
