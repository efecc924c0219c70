"""LaTeX macros that quote a cell in prose, so that no number is typed by hand."""

from collections.abc import Iterable

from oclbench_reports.keys import macro_key
from oclbench_reports.sheet import Sheet
from oclbench_reports.writers.latex import superscript

_DEFINITIONS = r"""% Written by `bench report`. In the preamble: \input{macros}
% \benchcell{KEY} gives the mean, its spread and any marks; \benchmean{KEY} and \benchspread{KEY} give one part.
\providecommand{\benchdefine}[4]{\expandafter\def\csname bench:#1\endcsname##1{##1{#2}{#3}{#4}}}
\providecommand{\benchlookup}[2]{\ifcsname bench:#1\endcsname\csname bench:#1\endcsname#2\else
  \PackageError{oclbench}{No result for the cell #1}{See the keys in macros.tex.}\fi}
\providecommand{\benchfirst}[3]{\ensuremath{#1}}
\providecommand{\benchsecond}[3]{\ensuremath{#2}}
\providecommand{\benchwhole}[3]{\ensuremath{#1\ifx\relax#2\relax\else\pm#2\fi#3}}
\DeclareRobustCommand{\benchcell}[1]{\benchlookup{#1}\benchwhole}
\DeclareRobustCommand{\benchmean}[1]{\benchlookup{#1}\benchfirst}
\DeclareRobustCommand{\benchspread}[1]{\benchlookup{#1}\benchsecond}
"""


def to_macros(sheets: Iterable[Sheet]) -> str:
    lines = []
    for sheet in sheets:
        for (place, name), entry in sheet.entries.by_cell.items():
            if entry.summary:
                arguments = (
                    macro_key(sheet.keys[place], name),
                    *entry.summary.parts(entry.decimals),
                    superscript(entry),
                )
                lines.append(r"\benchdefine" + "".join(f"{{{argument}}}" for argument in arguments) + "\n")
    return _DEFINITIONS + "".join(lines)
