"""The ways of printing ads that the listing commands share: -af, -format, -long and -json."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence

from lull.condor.flags import CommandLine, Flag, UsageError
from lull.console import printable
from lull.records import Advertised, Job, parsed_ad
from lull_formats import classad
from lull_formats.classad import Expr, Special, Value, tree

FLAGS = (
    Flag("long", "Print whole ads"),
    Flag("json", "Print whole ads as JSON"),
    Flag("attributes", "Limit -long and -json to these", ("a,b,...",), shortest=2),
    Flag("af", "Print these values; -af:jlhVr,tng changes how", "several", shortest=2),
    Flag("autoformat", "The same as -af", "several", shortest=5),
    Flag("format", "Print a value as printf would", ("fmt", "attr")),
)
_CONVERSION = re.compile(r"%([-+ #0]*\d{0,4}(?:\.\d{0,4})?)l{0,2}([diuoxXeEfgGsvV%])")


def short_date(seconds: float) -> str:
    moment = time.localtime(seconds)
    return f"{moment.tm_mon:>2}/{moment.tm_mday:<2} {moment.tm_hour:02}:{moment.tm_min:02}"


def print_custom(line: CommandLine, things: Iterable[Advertised]) -> bool:
    """False if no such format was asked for, and nothing was read from `things`."""
    wanted = re.findall(r"[^,\s]+", " ".join(line.all("attributes")).lower())
    if line.has("af", "autoformat"):
        given = [flag for flag in line.flags if flag.name in ("af", "autoformat")]
        options = "".join(flag.options for flag in given)
        pieces = _autoformat(things, [text for flag in given for text in flag.values], options)
    elif line.has("format"):
        pieces = _formatted(things, [flag.values for flag in line.flags if flag.name == "format"])
    elif line.has("json"):
        pieces = _json(things, wanted)
    elif line.has("long"):
        pieces = (
            "".join(f"{name} = {_old(expr)}\n" for name, expr in _attributes(thing, wanted)) + "\n"
            for thing in things
        )
    else:
        return False
    for piece in pieces:
        print(piece, end="")
    return True


def _old(expr: Expr) -> str:
    return printable(classad.unparse(expr.tree, "old"))


def _attributes(thing: Advertised, wanted: Sequence[str]) -> list[tuple[str, Expr]]:
    names = [name for name in thing.ad if not wanted or name.lower() in wanted]
    return [(name, parsed_ad(thing)[name.lower()]) for name in sorted(names, key=str.lower)]


def _value(expr: Expr, thing: Advertised) -> Value:
    return classad.evaluate(expr, parsed_ad(thing), None, int(time.time()))


def _plain(value: Value) -> str:
    return value if isinstance(value, str) else classad.show_value(value, "old")


def _autoformat(things: Iterable[Advertised], texts: list[str], options: str) -> Iterator[str]:
    if unknown := set(options) - set("jlhVr,tng"):
        raise UsageError(f"-af has no option '{min(unknown)}'. It takes jlhVr,tng.")
    exprs = [classad.parse_checked(text) for text in texts]

    def cell(thing: Advertised, text: str, expr: Expr) -> str:
        if "r" in options:
            shown = _old(parsed_ad(thing).get(text.lower(), classad.literal(classad.UNDEFINED)))
        else:
            value = _value(expr, thing)
            shown = classad.show_value(value, "old") if "V" in options else _plain(value)
        return f"{text} = {shown}" if "l" in options else shown

    def row(thing: Advertised) -> list[str]:
        job_id = [thing.id] if "j" in options and isinstance(thing, Job) else []
        return job_id + [cell(thing, *pair) for pair in zip(texts, exprs, strict=True)]

    rows: Iterable[list[str]] = map(row, things)
    if "h" in options:
        table = [[" ID"] * ("j" in options) + texts, *rows]
        widths = [max(map(len, column)) for column in zip(*table, strict=False)]
        rows = ([text.ljust(width) for text, width in zip(r, widths, strict=False)] for r in table)
    gap = "," * ("," in options) + ("\n" if "n" in options else "\t" if "t" in options else " ")
    return ("\n" * ("g" in options) + gap.join(cells) + "\n" for cells in rows)


def _formatted(things: Iterable[Advertised], pairs: list[list[str]]) -> Iterator[str]:
    formats = [
        (layout.replace("\\n", "\n").replace("\\t", "\t"), classad.parse_checked(text))
        for layout, text in pairs
    ]
    for thing in things:
        for layout, expr in formats:
            yield _printf(layout, _value(expr, thing))


def _printf(layout: str, value: Value) -> str:
    """A value that is undefined, or of the wrong kind, prints nothing at all."""

    def convert(found: re.Match[str]) -> str:
        flags, kind = found.groups()
        if kind == "%":
            return "%"
        if kind in "vV":
            return f"%{flags}s" % (
                classad.show_value(value, "old") if kind == "V" else _plain(value)
            )
        if isinstance(value, Special):
            raise TypeError
        if kind == "s":
            return f"%{flags}s" % _plain(value)
        return f"%{flags}{kind}" % (
            int(value) if isinstance(value, float) and kind in "oxX" else value
        )

    try:
        return _CONVERSION.sub(convert, layout)
    except (TypeError, ValueError, OverflowError):
        return ""


def _as_json(node: tree.Node) -> object:
    """HTCondor's form: what is not a plain value stays an expression, inside /Expr(...)/."""
    match node:
        case tree.Constant(value) if value is not classad.ERROR and value != float("inf"):
            return None if value is classad.UNDEFINED else value
        case tree.Unary("-", tree.Constant(int() | float() as number)) if number != float("inf"):
            return -number
        case tree.Items(items):
            return [_as_json(item) for item in items]
        case tree.Record(attributes):
            return {name: _as_json(value) for name, value in attributes}
    return f"/Expr({classad.unparse(node)})/"


def ad_as_json(thing: Advertised, wanted: Sequence[str] = ()) -> dict[str, object]:
    return {name: _as_json(expr.tree) for name, expr in _attributes(thing, wanted)}


def _json(things: Iterable[Advertised], wanted: Sequence[str]) -> Iterator[str]:
    opener = "[\n"
    for thing in things:
        text = json.dumps(ad_as_json(thing, wanted), indent=2, ensure_ascii=False)
        yield opener + re.sub(r'"/Expr\((.*)\)/"', r'"\\/Expr(\1)\\/"', text) + "\n"
        opener = ",\n"
    if opener != "[\n":  # HTCondor prints nothing at all for no ads
        yield "]\n"
