"""A sheet as a Markdown table."""

import re

from oclbench_reports.entries import Entry
from oclbench_reports.sheet import Sheet


def escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", " ".join(text.split()))


def to_markdown(sheet: Sheet) -> str:
    """Markdown has one row of headings, so each column's are joined."""
    headers = [*sheet.corner, *(" ".join(filter(None, path)) for path in sheet.columns)]
    rows = [[escape(text) for text in headers], ["---"] * len(sheet.corner) + ["---:"] * len(sheet.columns)]
    for section, lines in sheet.sections:
        if section:
            rows.append([f"*{escape(section)}*", *[""] * (len(headers) - 1)])
        rows += [[*map(escape, line.labels), *(_cell(entry) for _, entry in line.cells)] for line in lines]
    return "\n".join([escape(sheet.caption), "", *(f"| {' | '.join(row)} |" for row in rows)]) + "\n"


def _cell(entry: Entry) -> str:
    text = entry.shown.text(entry.decimals) if entry.shown else escape(entry.text)
    return (f"**{text}**" if entry.is_best else text) + (f"<sup>{entry.marks}</sup>" if entry.marks else "")
