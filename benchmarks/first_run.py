"""A first run beside the release's: python -m benchmarks.first_run demo|toronto

Each is one command in a new folder, with Java's start. Each side runs its own demo. On Toronto's
purchase cards, both get the same settings and the same campaign.
"""

import os
import shutil
import sys
from pathlib import Path

from benchmarks import toronto
from benchmarks.release import ROOT, released_python
from benchmarks.timing import print_jobs, timed

CAMPAIGNS = """campaign_id,merchant_id,start_date,end_date,discount_type,discount,redemptions_target
summer,THE HOME DEPOT #7013,2019-06-21,2019-07-30,percent,10,50
"""


def command(name, folder):
    if name == "demo":
        return ["demo", "--out", folder]
    folder.mkdir(parents=True)
    data = Path(os.environ["SPENDGRAPH_TEST_DATA"]).resolve()
    (folder / "spendgraph.toml").write_text(
        f'warehouse = "warehouse"\n{toronto.SETTINGS.format(data=data)}{toronto.CAMPAIGNS_SOURCE}'
    )
    (folder / "campaigns.csv").write_text(CAMPAIGNS)
    return ["run", "--date", "2019-06-30", "--config", folder / "spendgraph.toml"]


def main(name):
    seconds = {}
    for side, python in {"ours": sys.executable, "release": released_python()}.items():
        folder = ROOT / "build" / "bench" / f"{name}-{side}"
        shutil.rmtree(folder, ignore_errors=True)
        result = timed("spendgraph", *command(name, folder), python=python)
        seconds[side] = result["seconds"]
        print_jobs(result)
        print(f"{side}: {seconds[side]:.1f} s\n")
    print(f"The release takes {seconds['release'] / seconds['ours']:.2f} times as long.")


if __name__ == "__main__":
    main(*sys.argv[1:])
