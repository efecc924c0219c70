"""What all figures share: sizes, fonts, and one colour for each method."""

import io
import textwrap
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont

from oclbench.records.cell_runs import Caveat
from oclbench.records.record import Record
from oclbench.specs.tables import FigureStyle
from oclbench.support.errors import InputError

COLUMN, TEXT_WIDTH = 3.3, 6.8  # inches
MANY_TASKS = 20  # with more, a mark for each would be slow to draw and too small to see
_FONT_SIZE = 7
_LINE = 0.125  # inches for a line of text of that size

RC: dict[Any, Any] = {
    **sns.axes_style("ticks"),
    "font.family": "DejaVu Sans",  # ships with matplotlib, so every machine draws the same bytes
    "font.size": _FONT_SIZE,
    "axes.titlesize": _FONT_SIZE,
    "axes.linewidth": 0.6,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "hatch.linewidth": 0.6,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.parse_math": False,  # a `$` in a label is text
}

# Okabe and Ito's colours for the methods that meet most often, then Paul Tol's. Both sets are made for
# colour-blind readers; markers tell apart the rest.
_COLOURS = {
    "fairocl": "#D55E00",
    "pocl": "#0072B2",
    "er": "#009E73",
    "der++": "#E69F00",
    "er-mkd": "#CC79A7",
    "cls-er": "#56B4E9",
    "sgd": "#777777",
    "joint": "#000000",
    "dvc": "#DDCC77",
    "gsa": "#332288",
    "pcr": "#88CCEE",
    "er-ace": "#882255",
    "cba": "#999933",
    "la-maml": "#AA4499",
    "mer": "#117733",
    "gem": "#CC6677",
    "a-gem": "#44AA99",
    "der": "#997700",
    "ewc": "#BBBBBB",
    "mega": "#004488",
    "ogd": "#663333",
    "gpm": "#BBCC33",
    "lpr": "#EE8866",
    "ncm": "#99DDFF",
    "slda": "#225555",
    "randumb": "#FFAABB",
    "l2p": "#77AADD",
    "dualprompt": "#44BB99",
    "mvp": "#EE3377",
    "ranpac": "#AAAA00",
}
_MARKERS = "osD^vP<X>ph*"
_DASHES, _HATCHES = ("-", "--", ":", "-."), ("", "/////", ".....", "xxxxx")


def colour(method: str) -> str:
    others: list[str] = sns.color_palette("colorblind").as_hex()
    return _COLOURS.get(method) or others[zlib.crc32(method.encode()) % len(others)]


def other_colours(method: str) -> list[str]:
    """The colours that are easiest to tell apart, but for the method's own."""
    return [each for each in list(_COLOURS.values())[:6] if each != colour(method)]


@dataclass(frozen=True)
class Series:
    """One row of a table, to be drawn. Rows of one method share its colour, and differ in pattern."""

    row: int
    title: str
    records: list[Record]
    repeat: int = 0  # how many rows of the same method come before it
    caveats: tuple[Caveat, ...] = ()
    own_colour: str = ""

    @property
    def name(self) -> str:
        words = [f"some seeds {each}" if each in ("diverged", "failed") else each for each in self.caveats]
        return f"{self.title} ({', '.join(words)})" if words else self.title

    @property
    def label(self) -> str:
        return f"{self.name} (n={len(self.records)})"

    @property
    def colour(self) -> str:
        return self.own_colour or colour(self.records[0].method)

    @property
    def hatch(self) -> str:
        return _HATCHES[self.repeat % len(_HATCHES)]

    @property
    def line(self) -> dict[str, Any]:
        marker, dashes = _MARKERS[self.row % len(_MARKERS)], _DASHES[self.repeat % len(_DASHES)]
        return {"color": self.colour, "marker": marker, "linestyle": dashes, "label": self.label}


def require_font(family: str | None) -> None:
    try:
        findfont(FontProperties(family=[family or RC["font.family"]]), fallback_to_default=False)
    except ValueError:
        choices = "These always are: DejaVu Sans, DejaVu Serif, and STIXGeneral, which is like Times"
        raise InputError(f"The font '{family}' is not installed. {choices}.") from None


def _text_scale() -> float:
    return float(mpl.rcParams["font.size"]) / _FONT_SIZE


def small_size() -> float:
    """Of text inside a plot."""
    return 6 * _text_scale()


def task_ticks(tasks: int) -> list[int]:
    step = 1 if tasks <= 6 else 5 if tasks <= 25 else tasks // 5
    return sorted({1, *range(step, tasks + 1, step)})


@contextmanager
def report_style(style: FigureStyle) -> Iterator[None]:
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()  # a user's matplotlibrc must not change the bytes
        mpl.rcParams.update(RC)
        size = style.font_size or _FONT_SIZE
        mpl.rcParams.update({"font.family": style.font or RC["font.family"], "font.size": size, "axes.titlesize": size})
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a label in a script that the font lacks
        yield


class _ReportFigure(Figure):
    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with mpl.rc_context(RC):  # a PDF's font type is chosen as it is saved
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        """A notebook shows a plain Figure only once pyplot has started its inline backend."""
        self.savefig(image := io.BytesIO(), format="png", dpi=150)
        return image.getvalue()


def new_figure(width: float, height: float) -> Figure:
    return _ReportFigure((width, height), layout="constrained")


def add_heading(figure: Figure, text: str) -> None:
    """Makes the figure taller by what the heading needs."""
    lines = textwrap.wrap(text, int(17 * figure.get_figwidth() / _text_scale()))
    figure.set_figheight(figure.get_figheight() + _LINE * _text_scale() * len(lines))
    figure.suptitle("\n".join(lines), size=mpl.rcParams["font.size"])


def add_legend(figure: Figure, *axes: Axes) -> None:
    """Below the plot, where it hides nothing, in as many columns as the longest label allows."""
    handles, labels = axes[0].get_legend_handles_labels()
    for each in axes[1:]:
        further = [entry for entry in zip(*each.get_legend_handles_labels(), strict=True) if entry[1] not in labels]
        handles, labels = handles + [handle for handle, _ in further], labels + [label for _, label in further]
    if not labels:
        return
    labels = [textwrap.fill(label, 48) for label in labels]
    columns = max(1, min(len(labels), int(18.5 * figure.get_figwidth() / _text_scale()) // (max(map(len, labels)) + 5)))
    lines = -(-len(labels) // columns) + sum(label.count("\n") for label in labels)
    figure.set_figheight(figure.get_figheight() + 1.15 * _LINE * _text_scale() * lines)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1, handlelength=1.8)
