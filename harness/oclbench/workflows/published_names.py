"""Names the `published` entries of a user's table files that no printed number answers."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from oclbench.specs.tables import is_path, load_table, table_id
from oclbench.support.wording import did_you_mean


def unmatched_published(tables: Iterable[str], results: Path) -> Iterator[str]:
    for file in filter(is_path, tables):
        table = load_table(file)
        sources = dict.fromkeys([*table.published, *(source for group in table.columns for source in group.published)])
        if not sources:
            continue
        from oclbench_reports.published import load_literature  # it imports pandas

        literature, _ = load_literature(results)
        printed = {number.table for number in literature.numbers}
        for stray in (source for source in sources if source not in printed):
            yield f"{file}: published names '{stray}', which no paper here prints.{did_you_mean(stray, printed)}"
        if table_id(file) not in literature.tables:
            yield f"{file}: published has no effect, as no paper under {results / 'papers'} lists this table."
