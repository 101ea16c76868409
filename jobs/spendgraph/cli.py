"""The command line. Spark is imported only once the arguments and settings are known to be good."""

import argparse
import logging
import os
import sys
import traceback
import warnings
from datetime import date
from importlib import import_module
from pathlib import Path

from spendgraph import __version__
from spendgraph.core.errors import plain_cause, user_message

MODELS = ("performance", "likelihood", "recommender", "credit")


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date like 2025-01-31") from None


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="spendgraph", description="Card transactions in, Delta tables out."
    )
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, does: str, config: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=does, description=does)
        sub.set_defaults(module=module)
        if config:
            default = os.environ.get("SPENDGRAPH_CONFIG", "spendgraph.toml")
            about = "the settings file (default: $SPENDGRAPH_CONFIG, else spendgraph.toml)"
            sub.add_argument("--config", type=Path, default=default, metavar="FILE", help=about)
        return sub

    def dated(sub: argparse.ArgumentParser, required: bool = False) -> None:
        about = "the last business day included" + " (default: the newest published)" * (
            not required
        )
        sub.add_argument(
            "--date", dest="night", type=_day, required=required, metavar="D", help=about
        )

    def building(sub: argparse.ArgumentParser) -> None:
        sub.add_argument(
            "names", nargs="*", metavar="JOB", help="only these jobs, and what they lack"
        )
        sub.add_argument(
            "--accept-feed", action="store_true", help="pass a feed that looks wrong, and record it"
        )

    sub = command("demo", "demo", "Simulate a small bank and run everything.", config=False)
    sub.add_argument("--out", type=Path, default=Path("spendgraph-demo"), metavar="DIR")
    sub = command("simulate", "demo", "Write a simulated bank's files and settings.", config=False)
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    sub.add_argument("--size", choices=("demo", "paper", "bank"), default="demo")
    sub.add_argument("--seed", type=int, default=0, metavar="N")

    sub = command("check", "check", "Check settings, sources, Java and jars. Writes nothing.")
    sub.add_argument("--date", dest="night", type=_day, metavar="D", help="also check this night")
    sub = command("run", "build", "Bring the warehouse up to a date, and publish it.")
    building(sub)
    dated(sub, required=True)
    sub.add_argument("--reissue", action="store_true", help="redo the newest night's offers")
    sub = command("backfill", "build", "Rebuild past dates and what depends on them.")
    building(sub)
    sub.add_argument("--from", dest="first", type=_day, required=True, metavar="A")
    sub.add_argument("--to", dest="last", type=_day, required=True, metavar="B")
    sub.add_argument("--dry-run", action="store_true", help="only list what would be rebuilt")
    sub = command("withdraw", "build", "Remove the rows of a file that was wrong altogether.")
    sub.add_argument("file", metavar="FILE", help="its path, or its name in the deliveries table")
    sub.add_argument("--every-version", action="store_true", help="even if it has had many days")
    command("status", "inspect", "Show what is published, what failed, and how old the models are.")

    sub = command("models", "models", "List the stored models; or approve, pin or unpin one.")
    sub.add_argument("action", nargs="?", choices=("approve", "pin", "unpin"))
    sub.add_argument("model_id", nargs="?", metavar="ID")
    sub.add_argument("--by", metavar="NAME", help="who decided (default: your login)")
    sub.add_argument("--all", dest="every", action="store_true", help="list the old ones too")

    sub = command(
        "brands", "inspect", "Show a brand's descriptors and near misses, or the top brands."
    )
    sub.add_argument("text", nargs="?", metavar="TEXT", help="its name, as you would type it")
    dated(sub)

    sub = command("evaluate", "analyse", "Show a paper's comparison tables, on your data.")
    sub.add_argument("model", choices=MODELS)
    dated(sub)
    sub.add_argument("--out", type=Path, metavar="DIR", help="also save the tables, and any plots")
    sub = command("preview", "analyse", "Size up a campaign before its launch.")
    sub.add_argument("--campaign", required=True, metavar="ID")
    sub = command(
        "explain", "inspect", "Explain a customer's offers and rewards, or a merchant's scores."
    )
    whom = sub.add_mutually_exclusive_group(required=True)
    whom.add_argument("--customer", metavar="ID")
    whom.add_argument("--merchant", metavar="ID", help="any of the outlet's ids")
    dated(sub)
    sub = command("export-embeddings", "analyse", "Write merchant vectors for a third party.")
    dated(sub)
    sub.add_argument("--out", type=Path, required=True, metavar="FILE", help=".parquet or .csv")
    sub.add_argument("--recipient", metavar="NAME", help="exports for one name can be joined")
    sub = command("erase", "build", "Remove a customer for good.")
    whom = sub.add_mutually_exclusive_group(required=True)
    whom.add_argument("--customer", action="append", metavar="ID", help="may be repeated")
    whom.add_argument("--customers-file", type=Path, metavar="FILE", help="ids, one on each line")
    sub = command("report", "inspect", "Write one self-contained HTML page.")
    about = "the page to send to this brand or outlet, by name or id (default: the bank's own)"
    sub.add_argument("--advertiser", metavar="NAME", help=about)
    dated(sub)
    sub.add_argument("--out", type=Path, required=True, metavar="FILE")
    return top


def show_progress() -> None:
    log = logging.getLogger("spendgraph")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler(sys.stdout)], False
    # Rows pass to and from Spark as Arrow, never through its own conversions to pandas.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    for chatty in ("SQLQueryContextLogger", "DataFrameQueryContextLogger", "py4j"):
        logging.getLogger(chatty).disabled = True


def main(argv: list[str] | None = None) -> int:
    arguments = vars(parser().parse_args(argv))
    name, module = arguments.pop("command").replace("-", "_"), arguments.pop("module")
    show_progress()
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own keeps what it frees
    try:
        if "config" in arguments:
            from spendgraph.settings import load

            arguments["settings"] = load(arguments.pop("config"))
        getattr(import_module(f"spendgraph.commands.{module}"), name)(**arguments)
    except KeyboardInterrupt:
        print("Interrupted. Run it again to carry on.", file=sys.stderr)
        return 130
    except Exception as error:
        if os.environ.get("SPENDGRAPH_DEBUG"):
            traceback.print_exc()
        elif not user_message(error):
            print("For the full trace, set SPENDGRAPH_DEBUG=1.", file=sys.stderr)
        print(f"spendgraph: {plain_cause(error)}", file=sys.stderr)
        return 1
    return 0
