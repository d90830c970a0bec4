"""The paper's tables: trains what is missing, and records each result as it comes. Run it again to resume."""

import argparse
import logging
from functools import partial
from pathlib import Path

import limits_lm
from experiments import harness
from experiments.tables.driver import Driver, dry_run, tasks
from experiments.tables.jobs import PENN_TREEBANK, RUSSIAN, SCALES
from experiments.tables.layout import lay_out


def main(arguments: argparse.Namespace) -> None:
    scale, results = SCALES[arguments.scale], arguments.results / arguments.scale
    places = arguments.runs / arguments.scale, results / "jobs", arguments.steps
    driver = Driver(scale.jobs, arguments.data, *places)
    work = tasks(scale, driver)
    for jobs, corpus in (PENN_TREEBANK, arguments.ptb), (RUSSIAN, arguments.russian):
        if corpus:
            work |= {name: partial(Driver(jobs, corpus, *places).single, name) for name in jobs}
    if unknown := set(arguments.only or ()) - work.keys():
        raise SystemExit(f"no job is called {min(unknown)}; choose from {', '.join(work)}")
    for name in arguments.only or work:
        driver.once(name, work[name])
        lay_out(scale, results)


if __name__ == "__main__":
    parser = harness.options(__doc__, data=False)
    parser.add_argument("--scale", choices=list(SCALES), required=True)
    parser.add_argument("--data", type=Path, help="the corpus of that scale, from data_prep/one_billion_word.py")
    parser.add_argument("--ptb", type=Path, help="Penn Treebank, for the comparison with Kim et al.")
    parser.add_argument("--russian", type=Path, help="a prepared Russian corpus, with test.txt in it")
    parser.add_argument("--runs", type=Path, default=Path("runs/tables"), help="default: %(default)s")
    parser.add_argument("--only", nargs="+", metavar="JOB")
    parser.add_argument("--steps", type=int, help="a trial with this budget; give it its own --runs and --results")
    parser.add_argument("--dry-run", action="store_true", help="list the jobs, with estimated memory and arithmetic")
    given = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("limits_lm").setLevel(logging.INFO)
    if given.dry_run:
        print(harness.markdown(dry_run(SCALES[given.scale], given.data)))
    elif not given.data or (given.steps and given.results == harness.RESULTS):
        parser.error("a real run needs --data, and a trial needs --results")
    else:
        limits_lm.tune_process()
        main(given)
