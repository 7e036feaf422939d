"""The `truncstats` command."""

import argparse
from collections.abc import Sequence

import truncstats as ts


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="truncstats", description=ts.__doc__)
    parser.add_argument("--version", action="version", version=f"truncstats {ts.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="recover men's heights from only those tall enough to enlist")
    parser.parse_args(argv)

    from truncstats.cli.demo import demo

    print(demo())
    return 0
