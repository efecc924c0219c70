"""LaTeX: a sheet as a booktabs table, and macros that quote a cell in prose."""

from collections.abc import Iterable, Iterator

from oclbench_reports.sheet import Sheet, SheetLine, macro_key
from oclbench_reports.values import TROUBLE, CellValue
from oclbench_reports.writers.latex_text import escape

_DEFINITIONS = r"""% Written by `bench report`. In the preamble: \input{macros}
% \benchcell{KEY} gives the mean, its spread and any marks; \benchmean{KEY} and \benchspread{KEY} give one part,
% with any mark but the number of seeds. The footnotes of the cell's table explain its marks.
\providecommand{\benchdefine}[4]{\expandafter\def\csname bench:#1\endcsname##1{##1{#2}{#3}{#4}}}
\providecommand{\benchlookup}[2]{\ifcsname bench:#1\endcsname\csname bench:#1\endcsname#2\else
  \PackageError{oclbench}{No result for the cell #1}{See the keys in macros.tex.}\fi}
\providecommand{\benchfirst}[3]{\ensuremath{#1}}
\providecommand{\benchsecond}[3]{\ensuremath{#2}}
\providecommand{\benchwhole}[3]{\ensuremath{#1\ifx\relax#2\relax\else\pm#2\fi#3}}
\providecommand{\benchwarn}[2]{\expandafter\def\csname benchwarning:#1\endcsname{\ensuremath{{}#2}}}
\providecommand{\benchwarning}[1]{\ifcsname benchwarning:#1\endcsname\csname benchwarning:#1\endcsname\fi}
\DeclareRobustCommand{\benchcell}[1]{\benchlookup{#1}\benchwhole}
\DeclareRobustCommand{\benchmean}[1]{\benchlookup{#1}\benchfirst\benchwarning{#1}}
\DeclareRobustCommand{\benchspread}[1]{\benchlookup{#1}\benchsecond\benchwarning{#1}}
"""
_WIDEST_UNFOLDED = 8  # in a wider table, each interval goes under its gain


def to_latex(sheet: Sheet) -> str:
    labels, columns = len(sheet.corner), len(sheet.columns)
    with_intervals = {at for line in sheet.lines for at, (_, value) in enumerate(line.cells) if value.gain}
    width = columns + len(with_intervals) / 2  # in columns of means
    environment = "table*" if width > 4 else "table"
    is_folded = width > _WIDEST_UNFOLDED
    is_crowded = any(value.marks for value in sheet.values.by_cell.values())  # superscripts meet the spreads above
    body = []
    for section, members in sheet.sections:
        body.append(r"\midrule")
        if section:
            body.append(table_line([rf"\multicolumn{{{labels + columns}}}{{l}}{{\emph{{{escape(section)}}}}}"]))
        for line in members:
            if line is not members[0] and not sheet.table_runs.ranks and _starts_group(sheet, line, members):
                body.append(r"\addlinespace")
            first, *others = map(escape, line.labels)
            cells = [_gain(value, is_folded=is_folded) if value.gain else _cell(value) for _, value in line.cells]
            body.append(table_line([rf"\quad {first}" if line.is_of_gains else first, *others, *cells]))
    lines = [
        r"% Written by `bench report`. Needs \usepackage{amssymb,booktabs,graphicx}.",
        *(f"% {' '.join(note.split())}" for note in sheet.remarks),
        rf"\begin{{{environment}}}[tp]",
        r"\centering",
        rf"\caption{{{escape(sheet.caption)}}}",
        rf"\label{{tab:{sheet.name}}}",
        r"\smallskip",
        r"\scriptsize" if len(body) > 40 else r"\small",
        rf"\setlength{{\tabcolsep}}{{{3 if columns > 8 else 4 if with_intervals else 6}pt}}",
        *([r"\renewcommand{\arraystretch}{1.2}"] if is_crowded else []),
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * labels}{'c' * columns}}}",
        r"\toprule",
        *_header(sheet),
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        *([rf"\par\smallskip{{\scriptsize {escape(' '.join(sheet.footnotes))}\par}}"] if sheet.footnotes else []),
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _starts_group(sheet: Sheet, line: SheetLine, members: list[SheetLine]) -> bool:
    """A baseline and the rows under it are set apart from those above."""
    after = members[members.index(line) + 1 :][:1] if sheet.values.gains else []
    return any(sheet.table_runs.baselines.get(each.cells[0][0]) == line.cells[0][0] for each in after) and (
        line.cells[0][0] not in sheet.table_runs.baselines
    )


def _header(sheet: Sheet) -> list[str]:
    lines, labels = [], len(sheet.corner)
    for groups in sheet.header_groups:
        cells, rules, column = [""] * labels, [], labels
        for text, span in groups:
            cells.append(rf"\multicolumn{{{span}}}{{c}}{{{escape(text)}}}")
            if text:
                rules.append(rf"\cmidrule(lr){{{column + 1}-{column + span}}}")
            column += span
        lines += [table_line(cells), " ".join(rules)]
    return [*lines, table_line([escape(text) for text in (*sheet.corner, *(path[-1] for path in sheet.columns))])]


def table_line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _superscript(marks: str) -> str:
    marks = marks.replace(TROUBLE, r"\dagger ").strip()
    return f"^{{{marks}}}" if marks else ""


def _cell(value: CellValue) -> str:
    above = _superscript(value.marks)
    if value.shown is None:
        return escape(value.text) + (f"${above}$" if above else "")
    mean, spread = value.shown.parts(value.decimals)
    if value.is_best:
        mean = rf"\mathbf{{{mean}}}"
    below = rf"_{{\pm {spread}}}" if spread else ""
    return f"${mean}{below}{above}$"


def _gain(value: CellValue, *, is_folded: bool) -> str:
    assert value.gain
    (mean, interval), above = value.gain.parts(value.decimals), _superscript(value.marks)
    if not interval:
        return f"${mean}{above}$"
    interval = interval.replace(", ", r",\,")
    if is_folded:
        return rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}${mean}{above}$\\[-3pt]$\scriptstyle{interval}$\end{{tabular}}"
    return rf"${mean}{above}\,{{\scriptstyle{interval}}}$"


def to_macros(sheets: Iterable[Sheet]) -> str:
    lines = []
    for sheet in sheets:
        for (place, name), value in sheet.values.by_cell.items():
            if value.summary:
                key, parts = macro_key(sheet.keys[place], name), value.summary.parts(value.decimals)
                lines.append(_call("benchdefine", key, *parts, _superscript(value.marks)))
                if value.warnings:
                    lines.append(_call("benchwarn", key, _superscript(value.warnings)))
        lines += _gain_macros(sheet)
    return _DEFINITIONS + "".join(lines)


def _gain_macros(sheet: Sheet) -> Iterator[str]:
    for (place, name), value in sheet.values.gains.items():
        if gain := value.gain:
            key, (mean, interval) = macro_key(sheet.keys[place], name), gain.parts(value.decimals)
            texts = {"gain": mean}
            if gain.interval and gain.p is not None:
                low, high = (f"{bound:z.{value.decimals}f}" for bound in gain.interval)
                texts |= {"gain-interval": interval, "gain-low": low, "gain-high": high, "p": _p_value(gain.p)}
            for part, text in texts.items():
                marks = value.marks if part == "gain" else value.warnings
                yield _call("benchdefine", f"{key}/{part}", text, "", _superscript(marks))
                if value.warnings:
                    yield _call("benchwarn", f"{key}/{part}", _superscript(value.warnings))
    for place, line in sheet.table_runs.paired.items():
        if line.cost is not None:
            yield _call("benchdefine", f"{sheet.keys[place]}/cost", f"{line.cost:.2f}", "", "")


def _p_value(p: float) -> str:
    digits, _, exponent = f"{p:.2g}".partition("e")
    return rf"{digits}\times10^{{{int(exponent)}}}" if exponent else digits


def _call(macro: str, *arguments: str) -> str:
    return f"\\{macro}" + "".join(f"{{{argument}}}" for argument in arguments) + "\n"
