"""The `truncstats` command."""

import io
import re
import sys
import warnings
from collections.abc import Collection, Sequence

import truncstats as ts
from truncstats.cli.arguments import build_parser

_MODELS = {"ts.Tobit": "--model tobit", "ts.estimate": "truncstats estimate"}


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if args.command == "demo":
        from truncstats.cli.demo import demo

        print(demo())
        return 0

    from truncstats.cli import commands

    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ts.TruncstatsWarning)
            output = getattr(commands, args.command)(args)
    except ts.TruncstatsError as error:
        print(f"truncstats: {_as_flags(str(error), vars(args))}", file=sys.stderr)
        return 2 if isinstance(error, ts.OptionError) else 1
    ours = dict.fromkeys(
        str(w.message) for w in caught if issubclass(w.category, ts.TruncstatsWarning)
    )
    print(output.render(args.format, list(ours)))
    in_view = map(str, output.shown) if args.format == "text" and sys.stdout.isatty() else ()
    for text in sorted(ours.keys() - in_view, key=list(ours).index):
        print(f"truncstats: warning: {_as_flags(text, vars(args))}", file=sys.stderr)
    return 0


def _as_flags(message: str, options: Collection[str]) -> str:
    """The message on one line, with the library's keywords spelt as flags."""

    def flag(match: re.Match[str]) -> str:
        name, value = match[1], match[2] or ""
        value = {"True": "", "None": "none"}.get(value, value if " " in value else value.strip('"'))
        return f"--{name.replace('_', '-')} {value}".strip() if name in options else match[0]

    message = re.sub(r'\b(\w+)=("[^"]*"|-?[\w.]*\w)?', flag, " ".join(message.split()))
    if "columns" in options:
        message = re.sub(r"(Leave [\w ]+ out)", r"\1 with --columns", message)
    for name, words in _MODELS.items():
        message = message.replace(name, words)
    return message
