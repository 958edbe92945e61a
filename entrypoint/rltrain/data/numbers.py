"""Numbers as people write them, and as verl's rewards want them. Those compare text, so 1,200.0 has to become 1200."""

import re
from decimal import Decimal

POINT, COMMA = ".", ","  # the decimal marks

_CURRENCY = r"(?:\\?\$|[€£¥₹]|USD|EUR)"
_DRESSED = re.compile(
    rf"(?:= ?)?(?P<sign>[-+−–]?) ?{_CURRENCY}? ?(?P<minus>[-−]?)"  # noqa: RUF001
    rf"(?P<digits>[0-9.,][0-9.,'’ \xa0\u202f\u2009]*?)(?P<power>e[-+]?[0-9]{{1,2}})? ?{_CURRENCY}?\.?",  # noqa: RUF001
    re.IGNORECASE,
)
_GROUPED = {
    mark: re.compile(
        rf"([1-9][0-9]{{0,2}}(?:[{other}'’ \xa0\u202f\u2009][0-9]{{3}})+|[0-9]*)(?:[{mark}]([0-9]+))?"  # noqa: RUF001
    )
    for mark, other in ((POINT, COMMA), (COMMA, POINT))
}
_ONE_NUMBER = r"[-+−]?\W?[0-9][0-9.,]*"  # noqa: RUF001
# For each kind of answer that no model would match: its pattern, what it is, and what to do.
_NEVER = (
    (r"#[A-Z/0]+[!?]?|#{3,}|nan|<NA>|NaT", "is an error value", "Put the answer in its place, or remove the row."),
    (rf"{_ONE_NUMBER} ?%\.?", "is a percentage", "Write the number that the model should give, such as 50 or 0.5."),
    (
        r"-?[0-9][.,][0-9]{3,5}E\+[1-9][0-9]",
        "was rounded by a spreadsheet",
        "Write all its digits, in a column of text.",
    ),
    (r"0[0-9]{3,}", "may be a number or a code", r"Write it without its zeros, or in \boxed{} to keep them."),
    (r"-?(?:0\.0*[1-9][0-9]{14,16}|(?=[0-9.]{16,18}$)[1-9][0-9]*\.[0-9]*[1-9])", "has a float's noise", "Round it."),
)
_NEVER_EARNED = re.compile("|".join(f"({pattern})" for pattern, _what, _fix in _NEVER), re.IGNORECASE)
_WORD = r"[^\W\d_]+"
_UNIT = r"st|nd|rd|th|[kcm][gml]|mph|lbs?|oz|ft|min|hrs?|sec|[ap]m|°[CF]?"
_DISGUISED = re.compile(
    rf"(?:{_WORD}[ :]+)*{_ONE_NUMBER}(?:{_UNIT})?(?: {_WORD}[²³]?(?:/[a-z]+)?)*\.?"  # words or units
    r"|[$€£][0-9][^\\]*|[^\\]*[a-z]{2} [^\\]*[0-9]\."  # a price, or a sentence that ends in one
    r"|[0-9]{1,2}-[a-z]{3}|[a-z]{3}-[0-9]{2}|[0-9]+/[0-9]+/[0-9]+"  # what a spreadsheet makes of 1/2
    rf"|[~≈]{_ONE_NUMBER}|\([0-9.]+\)|['\"]{_ONE_NUMBER}['\"]?"
    r"|[0-9.,]+(?:[-*]| \([^\W\d_][\w .]+\))"  # a minus behind it, a footnote or a remark
    r"|n/?a|none|null|tbd|todo|-?inf|[-?.–—]+",  # noqa: RUF001
    re.IGNORECASE,
)


def plain(text: str, mark: str = POINT) -> str | None:
    """None if it is no number with that decimal mark."""
    if text.isascii() and text.isdigit():
        return text.lstrip("0") or "0"
    if not ((dressed := _DRESSED.fullmatch(text)) and (parts := _GROUPED[mark].fullmatch(dressed["digits"]))):
        return None
    digits = f"{Decimal(re.sub('[^0-9]', '', parts[1]) + '.' + (parts[2] or '0') + (dressed['power'] or '')):f}"
    digits = digits.rstrip("0").removesuffix(".") if "." in digits else digits
    is_negative = (dressed["sign"] + dressed["minus"]).strip("+") and digits != "0"
    return f"-{digits}" if is_negative else digits


def in_a_box(truth: str) -> str:
    """As a model writes it in \\boxed{}: without AIME's padding or a bare dollar sign, and otherwise unchanged."""
    return plain(truth) or truth if re.fullmatch(r"0[0-9]{1,2}|\$[0-9.,]+", truth) else truth


def never_earned(text: str) -> tuple[str, str] | None:
    """What is wrong with it, and what to do."""
    found = _NEVER_EARNED.fullmatch(text)
    return _NEVER[found.lastindex - 1][1:] if found and found.lastindex else None


def is_disguised(text: str) -> bool:
    """Whether it is a number with something else, or stands for a missing one. It is then no answer of another kind."""
    return bool(_DISGUISED.fullmatch(text))
