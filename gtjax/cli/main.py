"""The command line's grammar and exit codes. It imports nothing slow, so help is instant."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import gtjax
from gtjax.errors import DataError, DesignError, FitError

_EXAMPLE = "gtjax fit ratings.csv --object item --facets judge,prompt --outcome score"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. See '{self.prog} --help'.\n")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _assignment(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    if not (name.strip() and _names(values)):
        raise argparse.ArgumentTypeError(f"{text!r} should look like name=value or name=a,b")
    return name.strip(), _names(values)


def _list_option(group: argparse._ActionsContainer, flag: str, metavar: str, text: str) -> None:
    group.add_argument(flag, type=_names, action="extend", metavar=metavar, help=text)


def _map_option(group: argparse._ActionsContainer, flag: str, metavar: str, text: str) -> None:
    group.add_argument(
        flag, type=_assignment, action="extend", nargs="+", default=[], metavar=metavar, help=text
    )


def _add_ratings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a table with one row for each rating")
    data = parser.add_argument_group("the ratings")
    _list_option(data, "--outcome", "COLUMNS", "the column of ratings, or several (required)")
    _list_option(data, "--object", "COLUMNS", "the column that names what was rated (required)")
    _list_option(data, "--facets", "COLUMNS", "the columns that say how: judge,prompt")
    _map_option(data, "--nested", "CHILD=PARENTS", "each parent has its own children: rater=task")
    data.add_argument("--replicates", type=int, default=1, metavar="N", help="most rows in a cell")
    _list_option(
        data,
        "--family",
        "NAMES",
        "gaussian, binary, ordinal or categorical; or one for each outcome",
    )
    data.add_argument(
        "--levels",
        action="append",
        default=[],
        metavar="LABELS",
        help="from low to high: poor,fair,good; or OUTCOME=a,b,c",
    )
    data.add_argument("--link", choices=("probit", "logit"), help="for binary and ordinal outcomes")
    _list_option(data, "--missing", "CODES", "further codes for no rating, as in --missing=-1,skip")
    model = parser.add_argument_group("the model")
    model.add_argument("--random", metavar="FORMULA", help="the sources: 'item + judge * prompt'")
    for flag, text in (("item", "joined to the object"), ("instrument", "in a facets-only source")):
        model.add_argument(
            f"--{flag}-interactions",
            type=lambda order: int(order) if order.isdigit() else order,
            default="complete",
            metavar="N",
            help=f"most facets {text}",
        )
    model.add_argument(
        "--estimator", default="auto", metavar="NAME", help="reml, ml, anova or laplace"
    )
    model.add_argument(
        "--covariance",
        default="unstructured",
        metavar="KIND",
        help="unstructured, diagonal or exchangeable",
    )
    model.add_argument("--residual", metavar="KIND", help="unstructured, diagonal or pooled")
    model.add_argument("--max-steps", type=int, default=500, metavar="N", help="optimiser's limit")


def _add_question(parser: argparse.ArgumentParser) -> argparse._ActionsContainer:
    group = parser.add_argument_group("the question")
    _map_option(group, "--counts", "FACET=N", "planned levels: judge=3 replicates=1")
    _list_option(group, "--fixed", "FACETS", "facets whose levels are the only ones of interest")
    _map_option(group, "--universe", "FACET=N", "a facet has only N levels in all")
    _map_option(group, "--plan-nested", "CHILD=PARENTS", "nesting that the plan adds: judge=item")
    _list_option(group, "--measure", "COLUMNS", "measure another column from the same fit")
    _list_option(group, "--within", "STRATA", "compare objects inside one stratum")
    _map_option(group, "--weights", "OUTCOME=W", "add a composite: ideas=0.7 voice=0.3")
    group.add_argument("--level", type=float, default=0.95, help="of the intervals (default 0.95)")
    group.add_argument("--interval", choices=("pivotal", "delta", "none"), default="pivotal")
    return group


def _add_output(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the output")
    group.add_argument("--json", action="store_true", help="print JSON in place of tables")
    group.add_argument("--plot", metavar="FILE", help="save a figure (.png, .svg or .pdf)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gtjax",
        description="How much of a score is the item, and how many judges do you need?",
        epilog=f"example: {_EXAMPLE}",
    )
    parser.add_argument("--version", action="version", version=f"gtjax {gtjax.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        usage = None if name == "demo" else f"gtjax {name} FILE --object C --outcome C [options]"
        return commands.add_parser(name, help=text, description=text, usage=usage)

    _add_output(command("demo", "a whole study on simulated ratings; needs no file"))

    fit = command("fit", "where the variance comes from, and how reliable the scores are")
    _add_ratings(fit)
    _add_question(fit)
    _add_output(fit)

    dstudy = command("dstudy", "how reliable other numbers of judges, prompts or runs would be")
    _add_ratings(dstudy)
    question = _add_question(dstudy)
    _map_option(question, "--grid", "FACET=N,N", "counts to cross: judge=1,2,3 prompt=1-4")
    question.add_argument("--target", type=float, help="mark the panels that reach this value")
    question.add_argument("--coefficient", choices=("G", "Phi"), default="G")
    _add_output(dstudy)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Exit 0 on success, 2 for bad input, 1 for a fit that was not accepted."""
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command is None:
        parser.print_help()
        return 0
    try:
        from gtjax.cli import commands

        commands.run(options)
        sys.stdout.flush()
    except (DataError, DesignError, FitError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1 if isinstance(error, FitError) else 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # Whatever was reading has stopped, as `head` does; the final flush must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
