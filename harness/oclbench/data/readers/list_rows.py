"""Reads one list file: on each row an image's path, its label and perhaps its split."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from oclbench.data.source import LIST_FILE, MOST_IMAGES, SPLIT_WORDS, hints_at_split, image_suffixes, is_litter, words
from oclbench.support.errors import InputError, shortened
from oclbench.support.tabular import WORKBOOKS, Rows, TableFile, delimiter_of, is_comment
from oclbench.support.wording import some

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list", *WORKBOOKS)
_LIMITS = (128, 10 * MOST_IMAGES)  # megabytes and cells
_ROWS_SEARCHED = 30
# Of two names for one role, the earlier is taken.
_PATH_NAMES = (
    *("path", "filepath", "filepaths", "imagepath", "imgpath", "relativeimpath"),
    *("filename", "fname", "file", "imagefile", "imagename", "image", "img"),
)
_LABEL_NAMES = (
    *("label", "labels", "class", "classname", "category", "target", "classid", "labelid", "categoryid"),
    *("targets", "classlabel", "labelname", "categoryname", "classidx", "cls", "species", "breed"),
)
_SPLIT_NAMES = ("split", "set", "subset", "partition", "phase")
_INDEX_NAMES = ("id", "idx", "index", "unnamed0", "imageid")
_FLAG_NAME = re.compile(rf"(?:is|in|for)?({'|'.join(SPLIT_WORDS)})(?:image|img|set|split)?")
_YES, _NO = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no")
_NO_LABEL = re.compile(r"#?(?i:n/a)|NA|nan|NaN|NULL|\?|#[A-Z/0]+[!?]")  # as pandas, R and spreadsheets write a gap
_DECIMAL = re.compile(r"\d+(?:[.,](?!000$)0+|(?:\.\d+)?[eE]\+\d+)")  # 1,000 may be a thousand
_NAME_THEM = (
    "Name the columns in a first line: path, label, and split (train, val or test) or is_train (1 or 0). "
    "If the images' folders name the classes, keep only the path and the split."
)

Numbered = list[tuple[int, list[str]]]  # rows, each with its number in the file


class Row(NamedTuple):
    """One image in a list file."""

    line: int
    path: str
    label: str  # empty if it has none
    split: str | None


@dataclass(frozen=True)
class Listing:
    """A list file's rows, and what its columns gave."""

    file: Path
    rows: list[Row]
    has_labels: bool  # without them, an image's folder names its class
    possible_splits: list[str]  # further columns that may divide it, without saying which side is for testing
    remarks: list[str]  # lines for the summary


class _Column(NamedTuple):
    title: str  # empty if there is no header
    cells: Sequence[str]

    @property
    def name(self) -> str:
        return _name(self.title)


def is_list(file: Path) -> bool:
    """Whether it is a text file whose start names an image, or a workbook that names one."""
    if file.suffix.lower() not in LIST_SUFFIXES or is_litter(file) or not file.is_file():
        return False
    if file.suffix.lower() in WORKBOOKS:
        try:
            return bool(_sheets_of_images(TableFile(file, *_LIMITS)))
        except InputError:
            return False
    with file.open("rb") as opened:
        start = opened.read(4096).replace(b"\0", b"").decode("latin-1")
    return re.search(rf"\w{_image_ending()}(?=[\s\"';,|]|$)", start) is not None


def read_listing(file: Path) -> Listing:
    try:
        return _listing(file, *_table(TableFile(file, *_LIMITS)))
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _table(file: TableFile) -> tuple[Rows, bool]:
    """Its rows, and whether spaces divided them."""
    if file.is_workbook:
        sheets = _sheets_of_images(file)
        if len(sheets) > 1:
            raise InputError(f"the sheets {', '.join(sheets)} all list images. Keep one, with a column for the split.")
        return next(iter(sheets.values()), []), False
    text = file.text()
    start = "\n".join(line for line in text[:100_000].split("\n") if not is_comment([line])).lstrip()
    # Names and labels may hold any delimiter, so the sample is what follows an image's name, where anything does.
    ending = _image_ending()
    patterns = (rf"(?<=\S){ending}[\"'\t ]*[\t;|, ](?=.*\S)", rf"(?m)^.*{ending}", ".*")
    delimiter = delimiter_of(next(found[0] for pattern in patterns if (found := re.search(pattern, start))))
    return file.rows(text, delimiter), delimiter == " "


def _sheets_of_images(file: TableFile) -> dict[str, Rows]:
    return {name: rows for name, rows in file.sheets().items() if any(map(_names_image, rows[:_ROWS_SEARCHED]))}


def _listing(file: Path, table: Rows, is_spaced: bool) -> Listing:
    header, rows = _header_and_rows([(at, row) for at, row in enumerate(table, 1) if row])
    rows = list(_rejoined(rows, header)) if is_spaced else rows
    width = len(header) or len(rows[0][1])
    for line, cells in rows:
        if len(cells) > width:
            raise InputError(f"line {line:,} has {len(cells)} fields, not {width}. Quote any that hold a delimiter.")
        if any("\n" in cell and re.search(rf"\n.*{_image_ending()}", cell) for cell in cells):
            raise InputError(f"line {line:,} opens a quote and does not close it. Keep each image on one line.")
    # pandas numbers the columns that have no names.
    titles = [title if not title.isdecimal() else "" for title in header] or [""] * width
    filled = zip(*(cells + [""] * (width - len(cells)) for _, cells in rows), strict=True)
    columns = [_Column(*each) for each in zip(titles, filled, strict=True)]

    path = _path_column(columns)
    paths = [cell.replace("\\", "/") for cell in path.cells]
    folders = tuple(each.rpartition("/")[0].rpartition("/")[2] for each in paths)
    label = _named_label([each for each in columns if each is not path])
    others = [each for each in columns if each is not path and each is not label and any(each.cells)]
    split, meaning = _split_column(others)
    others = [each for each in others if each is not split]
    label = label or _other_label([each for each in others if not _is_index(each, columns, path)], folders)

    listed = []
    for at, (line, _) in enumerate(rows):
        if not paths[at]:
            raise InputError(f"line {line:,} has no path. Add it, or remove the line.")
        if split and split.cells[at].lower() not in meaning:
            raise InputError(f"line {line:,} has '{split.cells[at]}' as its split. {_NAME_THEM}")
        name = _class_name(label.cells[at] if label else folders[at])
        listed.append(Row(line, paths[at], name, meaning[split.cells[at].lower()] if split else None))
    unused = [each for each in others if each is not label]
    remarks = [] if label else [f"{file.name} has no labels, so each image's folder names its class."]
    if further := some(each.title for each in unused if each.title):
        remarks.append(f"Left out, as further columns of {file.name}: {further}.")
    possible_splits = [each.title or each.cells[0] for each in unused if _may_be_split(each, listed)]
    return Listing(file, listed, bool(label), possible_splits, remarks)


def _header_and_rows(filled: Numbered) -> tuple[list[str], Numbered]:
    """The header, which may be empty, and the rows of images."""
    start = filled[:_ROWS_SEARCHED]
    first = next((at for at, (_, row) in enumerate(start) if _names_image(row) and not is_comment(row)), None)
    header, body = list[str](), first
    for at, (line, row) in enumerate(start[:first]):
        cells = [cell for cell in row if cell != "#"]  # NumPy writes a header as a comment
        names = set(map(_name, cells))
        is_named = len(names & {*_PATH_NAMES, *_LABEL_NAMES, *_SPLIT_NAMES, *filter(_FLAG_NAME.fullmatch, names)}) > 1
        # Unknown names still say that the columns may not be in the usual order. A title is one cell, or stands apart.
        is_above = first == at + 1 and (start[at + 1][0] == line + 1 or not names.isdisjoint(_PATH_NAMES))
        if is_named or (is_above and row[1:] and not header and not is_comment(row)):
            header, body = cells, at + 1
    # Lists that were joined repeat their header.
    rows = [(line, row) for line, row in filled[body:] if not is_comment(row) and row != header]
    if body is None or not rows:
        raise InputError(f"it is no list of images: its first lines name none. Give {LIST_FILE}.")
    return header, rows


def _rejoined(rows: Numbered, header: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Rows that spaces divided, with each path and label made whole again.

    A path runs to its extension, and a label takes the words that other rows have no field for.
    """
    ends = [next((at + 1 for at, cell in enumerate(row) if _names_image([cell])), None) for _, row in rows]
    named = next((at for at, title in enumerate(header) if _name(title) in _PATH_NAMES), None)
    fewest = min((len(row) - end for (_, row), end in zip(rows, ends, strict=True) if end and row[end:]), default=1)
    fields = fewest if named is None else len(header) - named - 1
    for (line, row), end in zip(rows, ends, strict=True):
        if end:
            start = min(end - 1, int(row[0].isdecimal()) if named is None else named)
            label = row[end : len(row) - fields + 1]
            is_text = len(label) > 1 and re.search(r"[^\d.-]", "".join(label)) and label[-1].lower() not in SPLIT_WORDS
            rest = [" ".join(label), *row[end + len(label) :]] if fields and is_text else row[end:]
            row = [*row[:start], " ".join(row[start:end]), *rest]
        yield line, row


def _named(columns: list[_Column], names: Sequence[str]) -> list[_Column]:
    """Those that have one of `names`, in that order."""
    found = [each for name in names for each in columns if each.name == name]
    if found[1:] and found[0].name == found[1].name:
        raise InputError(f"it has two columns named '{found[0].title}'. Rename one.")
    return found


def _path_column(columns: list[_Column]) -> _Column:
    named, of_images = _named(columns, _PATH_NAMES), [each for each in columns if _names_image(each.cells[:1])]
    if found := [each for each in named if each in of_images] or (of_images if len(of_images) == 1 else named):
        return found[0]
    raise InputError(f"cannot tell which field is the image's path. {_NAME_THEM}")


def _named_label(columns: list[_Column]) -> _Column | None:
    """The column named as the label. Several may be if they make the same classes, as a number and a name do."""
    if not (named := _named(columns, _LABEL_NAMES)):
        return None
    classes = len(set(zip(*(each.cells for each in named), strict=True)))
    if named[0].name != "label" and any(len(set(each.cells)) != classes for each in named):
        titles = " and ".join(f"'{each.title}'" for each in named)
        raise InputError(f"its columns {titles} make different classes. Rename the one to use as label.")
    return named[0]


def _other_label(columns: list[_Column], folders: Sequence[str]) -> _Column | None:
    """The one column that is left, if it has no name or only repeats the images' folders. Others are refused."""
    if columns[1:] or any(each.title and each.cells != folders for each in columns):
        fields = shortened(", ".join(each.title or each.cells[0] for each in columns))
        raise InputError(f"cannot tell which field is the label, if any of these is: {fields}. {_NAME_THEM}")
    return columns[0] if columns else None


def _split_column(columns: list[_Column]) -> tuple[_Column | None, Mapping[str, str]]:
    """The split's column, found by its name or by values such as train, and the split that each value means."""
    if named := _named(columns, _SPLIT_NAMES):
        return named[0], SPLIT_WORDS
    values = [(each, set(map(str.lower, set(each.cells)))) for each in columns]
    found = [(each, SPLIT_WORDS) for each, held in values if held <= SPLIT_WORDS.keys()]
    for each, held in values if not found else ():
        splits = {SPLIT_WORDS[word] for word in held & SPLIT_WORDS.keys()}
        if flag := _FLAG_NAME.fullmatch(each.name):
            yes, no = ("train", "test") if SPLIT_WORDS[flag[1]] == "train" else ("test", "train")
            found.append((each, dict.fromkeys(_YES, yes) | dict.fromkeys(_NO, no)))
        elif len(splits) > 1 or (splits - {"val"} and len(held) <= 3):  # the rest is a slip, or a split such as dev
            found.append((each, SPLIT_WORDS))
    if len(found) > 1:
        raise InputError("several of its columns could give the split. Keep one, or name one split in a first line.")
    return found[0] if found else (None, {})


def _may_be_split(column: _Column, rows: list[Row]) -> bool:
    """Whether it is named like a split, or has two or three values that divide some class, as a split's would."""
    labels = [row.label for row in rows]
    divides_a_class = len(set(zip(labels, column.cells, strict=True))) > len(set(labels))
    return hints_at_split(column.title) or (len(set(column.cells)) <= 3 and divides_a_class)


def _is_index(column: _Column, columns: list[_Column], path: _Column) -> bool:
    """Whether it only tells the rows apart: by its name, or with no names at all, as a count before the path."""
    is_distinct = len(set(column.cells)) == len(column.cells)
    if any(each.title for each in columns):
        return not column.title or (column.name in _INDEX_NAMES and is_distinct)
    return is_distinct and columns.index(column) < columns.index(path) and all(map(str.isdecimal, column.cells))


def _name(title: str) -> str:
    return "".join(words(title))


def _class_name(label: str) -> str:
    """One spelling for labels that look the same, and for 3, 3.0 and 3e+00. Empty if it marks a gap."""
    label = " ".join(unicodedata.normalize("NFKC", label).split())
    if _DECIMAL.fullmatch(label) and (number := float(label.replace(",", "."))).is_integer():
        return str(int(number))
    return "" if _NO_LABEL.fullmatch(label) else label


def _names_image(cells: Sequence[str]) -> bool:
    return any(cell[cell.rfind(".") :].lower() in image_suffixes() for cell in cells)


@cache
def _image_ending() -> str:
    return f"(?i:{'|'.join(map(re.escape, sorted(image_suffixes())))})"
