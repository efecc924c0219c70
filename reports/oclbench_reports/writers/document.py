"""One LaTeX document that includes everything, in the order of the page."""

from collections.abc import Iterator, Sequence

from oclbench_reports.claims import ClaimTest
from oclbench_reports.figures import SavedFigure
from oclbench_reports.findings import (
    GAIN_NOTE,
    MOST_TESTS_SHOWN,
    PaperFindings,
    gain_range,
    metric_words,
    outcome_counts,
    p_text,
    published_support,
)
from oclbench_reports.listings import Listing, difference_text
from oclbench_reports.outline import Contents, Family
from oclbench_reports.sheet import trimmed
from oclbench_reports.writers.latex import table_line, to_latex
from oclbench_reports.writers.latex_text import escape

PREAMBLE = r"""% Written by `bench report`. Compile it in this folder: pdflatex report
\documentclass{article}
\usepackage[a4paper,margin=1.8cm]{geometry}
\usepackage{amssymb,array,booktabs,graphicx,longtable}
\input{macros}
\InputIfFileExists{fonts.tex}{}{} % your own file, which may define \benchtext for other scripts
\emergencystretch=3em
\makeatletter % floats stay in order, and do not pile up
\setlength{\@fptop}{0pt}\setlength{\@fpsep}{16pt}
\makeatother
\setcounter{topnumber}{9}\setcounter{totalnumber}{9}
\renewcommand{\topfraction}{1}\renewcommand{\textfraction}{0}
\begin{document}"""
_CHARACTERS_IN_A_LINE = 130
_FLOATS_BETWEEN_FLUSHES = 24  # LaTeX can hold only so many


def to_document(contents: Contents, figures: Sequence[SavedFigure]) -> str:
    outline = contents.outline
    own = {sheet.name for family in outline.leading for sheet in family.sheets}
    ranks = {sheet.name: rank for rank, sheet in enumerate(outline.sheets)}
    figures = sorted(figures, key=lambda each: ranks.get(each.table, len(ranks)))
    parts = [
        PREAMBLE,
        *_flushed([*_tables(outline.leading), *(_figure(each) for each in figures if each.table in own)]),
        *_findings(contents),
        *_flushed(_tables(outline.following)),
        *_flushed([_figure(each) for each in figures if each.table not in own]),
        *map(_listing, contents.listings),
    ]
    if parts == [PREAMBLE]:  # LaTeX would write no PDF
        parts.append("Nothing has been run yet.")
    return "\n".join([*parts, r"\end{document}"]) + "\n"


def _tables(families: Sequence[Family]) -> list[str]:
    """The tables without their empty rows and columns. Each one's own file keeps those, for the user's paper."""
    return [
        rf"\input{{table-{sheet.name}.tex}}" if (part := trimmed(sheet)) is sheet else to_latex(part)
        for family in families
        for sheet in family.sheets
    ]


def _flushed(floats: list[str]) -> Iterator[str]:
    for start in range(0, len(floats), _FLOATS_BETWEEN_FLUSHES):
        yield from (*floats[start : start + _FLOATS_BETWEEN_FLUSHES], r"\clearpage")


def _findings(contents: Contents) -> Iterator[str]:
    if not contents.papers:
        return
    yield r"\section*{What the results say}"
    for findings in contents.papers:
        yield rf"\par\smallskip\noindent\textbf{{{escape(findings.paper.name)}.}} {escape(' '.join(findings.summary))}"
        if findings.tested:
            yield from (r"\begin{itemize}\raggedright", *_claims(findings, contents), r"\end{itemize}")
    if contents.tests:
        yield rf"\par\bigskip\noindent{{\small {escape(GAIN_NOTE)}\par}}"
    yield r"\clearpage"


def _claims(findings: PaperFindings, contents: Contents) -> Iterator[str]:
    for text, tests in findings.tested.items():
        yield rf"\item[$\bullet$] {escape(text)}. {{\small {escape(published_support(findings.claims[text]))}}}"
        if len(tests) > MOST_TESTS_SHOWN:
            outcomes = ", ".join(f"{outcome} in {count}" for outcome, count in outcome_counts(tests)).capitalize()
            rest = ". ".join(filter(None, [f"of {len(tests)} tests", gain_range(tests)]))
            yield rf"\par\textbf{{{outcomes}}} {{\small {escape(rest)}.}}"
            continue
        for test in tests:
            yield rf"\par\textbf{{{test.outcome.capitalize()}}} {{\small {escape(_evidence(test, contents))}}}"


def _evidence(test: ClaimTest, contents: Contents) -> str:
    table_runs = contents.tables[test.table]
    where = f"on {test.where}" + f", with {table_runs.changes}, unlike the paper" * bool(table_runs.changes)
    gain = f"{difference_text(test.difference, test.interval)} in {metric_words(test.metric)}"
    numbers = [gain, f"n = {test.seeds}", p_text(test)] if test.difference is not None else []
    said = ", ".join(filter(None, [*numbers, test.note]))
    return f"{where} ({table_runs.table.title.partition(':')[0]}): {said}. {test.verdict}"


def _figure(figure: SavedFigure) -> str:
    return "\n".join(
        [
            r"\begin{figure}[tp]\centering",
            rf"\includegraphics{{{figure.name}.pdf}}",
            rf"\caption{{{escape(figure.caption)}}}\label{{fig:{figure.name}}}",
            r"\end{figure}",
        ]
    )


def _listing(listing: Listing) -> str:
    lines = [rf"\section*{{{escape(listing.title)}}}", escape(listing.explanation)]
    if listing.rows:
        shares = "".join(
            rf">{{\raggedright\arraybackslash}}p{{\dimexpr{share:.3f}\linewidth-2\tabcolsep}}"
            for share in _shares(listing)
        )
        header, *rows = (table_line([escape(text) for text in row]) for row in (listing.headers, *listing.rows))
        lines += [rf"{{\scriptsize\setlength{{\tabcolsep}}{{3pt}}\begin{{longtable}}{{{shares}}}"]
        lines += [r"\toprule", header, r"\midrule\endhead", *rows, r"\bottomrule", r"\end{longtable}}"]
    return "\n".join(lines)


def _shares(listing: Listing) -> list[float]:
    """Each column's share of the line: room for its longest word, and more where its texts would wrap."""
    columns = list(zip(listing.headers, *listing.rows, strict=True))
    least = [3 + max(len(word) for text in column for word in text.split()) for column in columns]
    wanted = [min(26, max(0, max(map(len, column)) + 3 - word)) for column, word in zip(columns, least, strict=True)]
    spare = max(0, _CHARACTERS_IN_A_LINE - sum(least))
    widths = [word + spare * more / max(1, sum(wanted)) for word, more in zip(least, wanted, strict=True)]
    return [width / sum(widths) - 0.001 for width in widths]
