"""The file to give to spark-submit. It takes the arguments of the spendgraph command."""

import sys

from spendgraph.cli import main

if __name__ == "__main__":
    sys.exit(main())
