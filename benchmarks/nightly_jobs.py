"""The command line, without the weekly and monthly jobs that no ordinary night runs or reads.

That shortens the first run, which isn't timed. This file uses only what every release has.
"""

import sys

from spendgraph import pipeline
from spendgraph.cli import main

NEEDED = ("likelihood_model", "packed_purchases", "statements")

if __name__ == "__main__":
    declared = pipeline.jobs
    pipeline.jobs = lambda settings: [
        job for job in declared(settings) if job.cadence == "nightly" or job.name in NEEDED
    ]
    sys.exit(main())
