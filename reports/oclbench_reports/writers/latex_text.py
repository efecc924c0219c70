"""Users' text as LaTeX, with nothing but `amssymb` and the fonts that every TeX installation has."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache
from itertools import accumulate

from pylatexenc import latexencode

# Beyond pylatexenc's own: signs that it lacks or gets wrong, and characters that TeX would misread.
_OWN = {
    "✓": r"\ensuremath{\checkmark}",
    "✔": r"\ensuremath{\checkmark}",
    "✗": r"\ensuremath{\times}",
    "✘": r"\ensuremath{\times}",
    "★": r"\ensuremath{\bigstar}",
    "×": r"\ensuremath{\times}",  # the text forms of these would bring a Type 3 font
    "†": r"\ensuremath{\dagger}",
    "↑": r"\ensuremath{\uparrow}",
    "↓": r"\ensuremath{\downarrow}",
    "|": r"\textbar",
    "−": r"\ensuremath{-}",
    "ɛ": r"\ensuremath{\varepsilon}",
    "ϒ": r"\ensuremath{\Upsilon}",
    "♭": r"\ensuremath{\flat}",
    "♮": r"\ensuremath{\natural}",
    "♯": r"\ensuremath{\sharp}",
    "⁄": "/",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
# Commands of pylatexenc's that need a further package, or that work only in mathematics.
_UNAVAILABLE = re.compile(
    r"^\\acute|\\(?:cyr|CYR|(?:C|U|DownArrowUpArrow|VDash|allequal|approxnotequal|arrowwave\w+|boldsymbol|clockoint"
    r"|clwintegral|dblarrowupdown|estimates|forcesextra|hermitconjmatrix|homothetic|ii+nt|image|lazysinv|mathchar"
    r"|mathscr|nobreakdash|notgreaterless|notlessgreater|nument|original|precedesnotsimilar|quarternote|recorder"
    r"|rightangle|rightanglearc|sqrint|starequal|surfintegral|textfrac|textglotstop|texthvlig|textnrleg|textphi"
    r"|textschwa|textturnk|tildetrpl|truestate|udots|varperspcorrespond|verymuch\w+|volintegral)(?![A-Za-z]))"
    r"|\\math(?:bb|cal)\{[^A-Z]"  # these alphabets have only capitals
)
_BUILT_IN: dict[int, str] = latexencode.get_builtin_uni2latex_dict()
_CODES = {chr(point): code for point, code in _BUILT_IN.items() if not _UNAVAILABLE.search(code)} | _OWN
_NEEDS_T1 = re.compile(r"\\(?:k|DH|dh|TH|th|DJ|dj|NG|ng|guil\w+|quote\w+base)(?![A-Za-z])")

# The AMS's Cyrillic font comes with amssymb. Within the group it borrows the name of one of LaTeX's own fonts,
# since a new name would be undefined when a caption is written to the list of tables.
_CYRILLIC = r"{\font\tenln=wncyr10 at1em\tenln"
_CYRILLIC_ROWS = {  # its letters, from each slot on
    0: "ЊЉЏЭІЄЂЋњљџэієђћЮЖЙЁѴѲЅЯюжйёѵѳѕя",
    65: "АБЦДЕФГХИЈКЛМНОПЧРСТУВЩШЫЗ",
    94: "ЬЪ",
    97: "абцдефгхијклмнопчрстувщшыз",
    126: "ьъ",
}
_CODES |= {
    letter: rf"{_CYRILLIC}\char{slot}\/}}"  # the correction keeps two letters from forming a third
    for first, letters in _CYRILLIC_ROWS.items()
    for slot, letter in enumerate(letters, first)
}
_CODES["ї"] = rf"{_CYRILLIC}\accent32\char61\/}}"
_NEXT_CYRILLIC = re.compile(rf"(?<=\\/)}}( ?){re.escape(_CYRILLIC)}")  # choosing the font once is enough

# Each combining mark's command in text, and in mathematics, where accents can be stacked.
_ACCENTS = {
    "\u0300": ("`", "grave"),
    "\u0301": ("'", "acute"),
    "\u0302": ("^", "hat"),
    "\u0303": ("~", "tilde"),
    "\u0304": ("=", "bar"),
    "\u0306": ("u", "breve"),
    "\u0307": (".", "dot"),
    "\u0308": ('"', "ddot"),
    "\u030a": ("r", "mathring"),
    "\u030b": ("H", ""),
    "\u030c": ("v", "check"),
    "\u20d7": ("", "vec"),
}
_BELOW = {"\u0323": r"\d", "\u0326": r"\textcommabelow", "\u0327": r"\c", "\u0328": r"\k", "\u0331": r"\b"}
_MOST_MARKS = 3
_SIGN = re.compile(f"[^ ][{''.join(_ACCENTS | _BELOW)}]{{1,{_MOST_MARKS}}}|[^ -~]|[{re.escape(''.join(_CODES))}]")
_SELECTOR = re.compile("[\u034f\ufe00-\ufe0f\U000e0100-\U000e01ef]")  # invisible, though not of the category Cf
_LIGATURE = re.compile(r"-(?=-)|,(?=,)|(?<!\\)[!?`](?=`)")  # or `--rerun` would print a dash
_LONGEST_LINE = 1500  # characters; TeX cannot measure a line much wider


@cache
def escape(text: str) -> str:
    r"""LaTeX that prints `text` as it is. A document that defines `\benchtext` is handed the words in other scripts."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    lengths = accumulate(6 if _code(each) is None else 1 for each in text)  # a code point is as wide as six
    if (fitting := sum(length <= _LONGEST_LINE for length in lengths)) == len(text):
        return _with_scripts(text)
    # A caption, once found too wide for one line, is set again as a whole paragraph.
    return rf"{_with_scripts(text[:fitting])}\ifinner\dots\else{{}}{_with_scripts(text[fitting:])}\fi{{}}"


def _with_scripts(text: str) -> str:
    """A stretch in another script takes in the spaces between its words, as they may run leftwards."""
    parts, end = [], 0
    for stretch in re.finditer("o(?:[om]| o)*", "".join(map(_kind, text))):
        words = text[stretch.start() : stretch.end()]
        itself = "".join(_encode(each) if each.isascii() else each for each in words)
        drawn = _NEXT_CYRILLIC.sub(r"\1", _encode(words))
        parts.append(_encode(text[end : stretch.start()]))
        parts.append(rf"{{\ifdefined\benchtext\protect\benchtext{{{itself}}}\else{{}}{drawn}\fi}}")
        end = stretch.end()
    return _LIGATURE.sub(r"\g<0>{}", "".join([*parts, _encode(text[end:])]))


@cache
def _kind(character: str) -> str:
    """`o` for a character of another script, `m` for a mark or joiner, a space for a space, and `-` for the rest."""
    category, code = unicodedata.category(character), _code(character)
    if category in ("Mn", "Mc", "Me", "Cf"):
        return "m"
    if character == "\ufffd" or category in ("Cc", "Cs"):  # no engine reads these
        return "-"
    return "o" if code is None or _CYRILLIC in code else " " if character == " " else "-"


def _drawn(sign: str) -> str:
    """A character with its accents. What pdflatex cannot draw appears as its code point, so that nothing vanishes."""
    if (code := _code(sign)) is None:
        return "".join(map(_drawn, sign)) if sign[1:] else rf"\allowbreak(U+{ord(sign):04X})"
    return rf"{{\fontencoding{{T1}}\selectfont{code}}}" if _NEEDS_T1.search(code) else code


@cache
def _code(sign: str) -> str | None:
    """The commands for a character with its accents, or None if pdflatex has none."""
    if unicodedata.category(sign[0]) == "Cf" or _SELECTOR.match(sign):
        return ""
    if sign in _CODES or (len(sign) == 1 and " " <= sign <= "~"):
        return _CODES.get(sign, sign)
    base, *marks = list(unicodedata.normalize("NFD", sign))
    if marks and len(marks) <= _MOST_MARKS and all(mark in _ACCENTS or mark in _BELOW for mark in marks):
        return _accented(base, marks)
    if (simpler := unicodedata.normalize("NFKC", sign)) != sign and len(sign) == 1:  # such as a full-width letter
        return _encode(simpler) if all(_code(part) is not None for part in simpler) else None
    return None


def _accented(base: str, marks: list[str]) -> str | None:
    if (code := _code(base)) is None:
        return None
    above = [_ACCENTS[mark] for mark in marks if mark in _ACCENTS]
    if above and base in "ij":
        code = rf"\{base}"
    for count, (in_text, in_mathematics) in enumerate(above):
        if in_text and count == 0 and base.isascii() and base.isalpha():
            code = rf"\{in_text}{{{code}}}"
        elif in_mathematics:
            code = rf"\ensuremath{{\{in_mathematics}{{\mbox{{{code}}}}}}}"
        else:
            return None
    for mark in marks:
        code = f"{_BELOW[mark]}{{{code}}}" if mark in _BELOW else code
    return code


_RULE = latexencode.UnicodeToLatexConversionRule(latexencode.RULE_REGEX, [(_SIGN, lambda found: _drawn(found[0]))])
_encode: Callable[[str], str] = latexencode.UnicodeToLatexEncoder(conversion_rules=[_RULE]).unicode_to_latex
