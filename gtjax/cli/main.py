"""The command line's grammar and exit codes. It imports nothing slow, so help is instant."""

import argparse
import atexit
import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

import gtjax
from gtjax.cli import hints
from gtjax.errors import DataError, DesignError, FitError

_EXAMPLE = "gtjax fit ratings.csv --object item --facets judge,prompt --outcome score"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.endswith("expected one argument"):
            message += ". If it starts with a minus, join it with =, as in --range=-3,3"
        elif re.match(r"unrecognized arguments: [^-]", message):
            message += ". Join a list with commas and no spaces, as in --facets judge,prompt"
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


def _add_file(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("file", help=text)
    group = parser.add_argument_group("the file")
    group.add_argument(
        "--format", metavar="NAME", help="if the suffix does not say: csv, jsonl, ..."
    )
    group.add_argument("--wide", metavar="PATTERN", help="columns to stack: '{judge}_run{run}'")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook that has several")
    _list_option(group, "--missing", "CODES", "further codes for no rating: --missing=-1,skip")


def _add_ratings(parser: argparse.ArgumentParser) -> None:
    _add_file(parser, "ratings, a pattern such as 'runs/{judge}.jsonl', or a saved fit")
    data = parser.add_argument_group("the ratings")
    _list_option(data, "--outcome", "COLUMNS", "the column of ratings, or several (required)")
    _list_option(data, "--object", "COLUMNS", "the column that names what was rated (required)")
    _list_option(data, "--facets", "COLUMNS", "the columns that say how: judge,prompt")
    _map_option(data, "--nested", "CHILD=PARENTS", "each parent has its own children: rater=task")
    data.add_argument("--replicates", type=int, metavar="N", help="most rows in a cell")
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
    _list_option(data, "--range", "LOW,HIGH", "a score outside it is an error")
    calls = parser.add_argument_group("items rated several to a call")
    _list_option(calls, "--batch-id", "COLUMNS", "the columns that name each call")
    calls.add_argument("--batch-size", type=int, metavar="N", help="items in a call")
    calls.add_argument("--batch-order", metavar="COLUMN", help="the order in which they were sent")
    calls.add_argument("--batch-by", metavar="FACET", help="show their correlation by its levels")
    calls.add_argument("--batch-neighbor", type=int, metavar="N", help="and up to N places apart")
    model = parser.add_argument_group("the model")
    model.add_argument("--random", metavar="FORMULA", help="the sources: 'item + judge * prompt'")
    for flag, text in (("item", "joined to the object"), ("instrument", "in a facets-only source")):
        model.add_argument(
            f"--{flag}-interactions",
            type=lambda order: int(order) if order.isdigit() else order,
            metavar="N",
            help=f"most facets {text}",
        )
    model.add_argument("--estimator", metavar="NAME", help="reml, ml, anova, pairwise or laplace")
    model.add_argument(
        "--covariance",
        metavar="KIND",
        help="unstructured, diagonal or exchangeable",
    )
    model.add_argument("--residual", metavar="KIND", help="unstructured, diagonal or pooled")
    model.add_argument("--max-steps", type=int, metavar="N", help="optimiser's limit")


def _add_question(parser: argparse.ArgumentParser) -> argparse._ActionsContainer:
    group = parser.add_argument_group("the question")
    _map_option(group, "--counts", "FACET=N", "planned levels: judge=3 replicates=1")
    _list_option(group, "--fixed", "FACETS", "facets whose levels are the only ones of interest")
    _map_option(group, "--universe", "FACET=N", "a facet has only N levels in all")
    _map_option(group, "--plan-nested", "CHILD=PARENTS", "nesting that the plan adds: judge=item")
    _list_option(group, "--measure", "COLUMNS", "measure another column from the same fit")
    _list_option(group, "--within", "STRATA", "compare objects inside one stratum")
    _map_option(group, "--weights", "OUTCOME=W", "add a composite: ideas=0.7 voice=0.3")
    group.add_argument("--scale", choices=("observed", "latent"), help="for labels")
    group.add_argument("--level", type=float, default=0.95, help="of the intervals (default 0.95)")
    group.add_argument("--interval", choices=("pivotal", "delta", "none"), default="pivotal")
    return group


def _add_output(parser: argparse.ArgumentParser, fitted: bool = True) -> None:
    group = parser.add_argument_group("the output")
    group.add_argument("--json", action="store_true", help="print JSON in place of tables")
    group.add_argument("--csv", metavar="FILE", help="save the last table")
    group.add_argument("--plot", metavar="FILE", help="save a figure (.png, .svg or .pdf)")
    if fitted:
        group.add_argument("--save", metavar="FILE", help="save the fit, without its ratings")
        group.add_argument("--report", metavar="FILE", help="save one HTML page of aggregates")
    group.add_argument("--overwrite", action="store_true", help="let those replace existing files")


def _add_grid(group: argparse._ActionsContainer, example: str, *coefficients: str) -> None:
    _map_option(group, "--grid", "FACET=N,N", f"counts to cross: {example}")
    group.add_argument("--coefficient", choices=("G", "Phi", *coefficients), help="(default G)")
    if coefficients:
        group.add_argument("--cut", type=float, help="the pass mark, for consistency")


def _add_fit(parser: argparse.ArgumentParser) -> None:
    group = _add_question(parser)
    group.add_argument("--agreement", action="store_true", help="add agreement, kappa and alpha")
    group.add_argument(
        "--error",
        choices=("mean", "pairs"),
        help="add the error of the mean, or of each difference",
    )
    group.add_argument("--effects", metavar="SOURCE", help="add a source's predicted effects")


def _add_dstudy(parser: argparse.ArgumentParser) -> None:
    group = _add_question(parser)
    _add_grid(group, "judge=1,2,3 prompt=1-4", "consistency")
    group.add_argument("--target", type=float, help="mark the panels that reach this value")


def _add_plan(parser: argparse.ArgumentParser) -> None:
    group = _add_question(parser)
    _add_grid(group, "judge=1,2,3 prompt=1-4", "consistency")
    group.add_argument("--cost", type=float, required=True, help="the price of one rating")
    group.add_argument(
        "--study-items", "--items", type=int, required=True, metavar="N", help="to rate"
    )
    group.add_argument("--target", type=float, default=0.8, help="the value to reach (default 0.8)")
    group.add_argument("--screening", choices=("point", "lower"), default="point")
    group.add_argument("--budget", type=float, help="rule out whatever costs more")
    group.add_argument("--currency", help="to print beside the costs")
    group.add_argument("--cost-date", metavar="DATE", help="of the price, for the record")


def _add_pilot(parser: argparse.ArgumentParser) -> None:
    group = _add_question(parser)
    _add_grid(group, "n_items=30,60,120 judge=3,4; --counts is the final panel", "consistency")
    group.add_argument("--width-target", type=float, metavar="W", help="the widest useful interval")
    group.add_argument("--nsim", type=int, default=500, metavar="N", help="attempts (default 500)")
    group.add_argument("--seed", type=int, default=0)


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

    read = commands.add_parser(
        "read", help="print a file as the long table that gtjax sees, in CSV"
    )
    _add_file(read, "ratings, or a pattern such as 'runs/{judge}.jsonl'")
    for name, add, text in (
        ("check", None, "audit the ratings without fitting them"),
        ("fit", _add_fit, "where the variance comes from, and how reliable the scores are"),
        ("dstudy", _add_dstudy, "how reliable other numbers of judges, prompts or runs would be"),
        ("plan", _add_plan, "the cheapest panel that is reliable enough"),
        ("pilot", _add_pilot, "how many items a pilot needs for a narrow interval"),
    ):
        own = command(name, text)
        _add_ratings(own)
        if add is not None:
            add(own)
        _add_output(own, fitted=add is not None)
    return parser


def _run(options: argparse.Namespace) -> None:
    if options.command == "read":
        from gtjax.cli import arguments, spreadsheet

        print(spreadsheet.as_csv(arguments.ratings(options)), end="")
    else:
        from gtjax.cli import commands

        commands.run(options)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Exit 0 on success, 2 for bad input, 1 for a fit that was not accepted."""
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command is None:
        parser.print_help()
        return 0
    # JAX 0.9 logs a false alarm about the CPU's features for each kernel that it loads from the cache.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Collecting JAX's many objects on the way out takes a fifth of a short run.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        _run(options)
        sys.stdout.flush()
    except (DataError, DesignError, FitError) as error:
        print(f"Error: {error}", file=sys.stderr)
        hints.show(str(error), options)
        return 1 if isinstance(error, FitError) else 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # Whatever was reading has stopped, as `head` does; the final flush must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
