"""A report's table as LaTeX. It needs the package booktabs, and no other."""

import re

from resumebench.analysis.drawing.section import Table

_MOST_UNWRAPPED = 32  # characters in a column
_NUMBER = re.compile(r"[-−+]?\d[\d.,]*( ?(%|×|[a-zA-Z]{1,2}))?( \(.*\))?|–|")
_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "{}$&#_%"}
    # After the end of a row, a bracket or a star would be read as its argument.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "×": r"$\times$",
        "▲": r"$\triangle$",
        "−": "$-$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "≈": r"$\approx$",
        "→": r"$\rightarrow$",
        "√": r"$\surd$",
        "₀": "$_0$",
        "∞": r"$\infty$",
        "✓": r"$\surd$",
        "✗": r"$\times$",
    }
)


def latex_text(text: str) -> str:
    """On one line, and with nothing that would be a command."""
    words = "".join(sign if sign.isprintable() else " " for sign in text).split()
    return re.sub(r"-(?=-)", "-{}", " ".join(words).translate(_ESCAPES))  # or --set gets a dash


def latex_table(table: Table, caption: str) -> str:
    """Only the tabular, so that the paper gives it a place, a size and a caption of its own."""
    rows = [list(map(str, row)) for row in table.rows]
    columns = [_column([row[n] for row in rows]) for n in range(len(table.headers))]
    head, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in (table.headers, *rows))
    begin = rf"\begin{{tabular}}{{{''.join(columns)}}}"
    lines = [begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([f"% {latex_text(caption)}", *lines, ""])


def _column(fields: list[str]) -> str:
    if any(len(field) > _MOST_UNWRAPPED for field in fields):
        return "p{16em}"
    return "r" if all(map(_NUMBER.fullmatch, fields)) else "l"
