import sys

from spendgraph.cli import main

sys.exit(main())
