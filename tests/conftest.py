import pytest

from project import QUICK, Project
from spendgraph.runtime import session
from spendgraph.settings import Settings, Source
from spendgraph.simulate.bank import LAST_DAY, Size, write_bank


@pytest.fixture(scope="session", autouse=True)
def optimising_compiler():
    """The inputs are small, but this one Java lives long enough to repay its compiling."""
    del session.SMALL["spark.driver.defaultJavaOptions"]


@pytest.fixture(scope="session")
def spark():
    return session.start(Settings(warehouse="w", sources={"transactions": Source(path="p")}))


@pytest.fixture(scope="session")
def landed(tmp_path_factory):
    """A small simulated bank with every source, and no warehouse yet."""
    folder = tmp_path_factory.mktemp("landed")
    write_bank(folder, Size(400, 90, 36_000, months=8, campaigns=8))
    bank = Project(folder)
    bank.configure(QUICK)
    return bank


@pytest.fixture(scope="session")
def bank(landed, tmp_path_factory):
    """That bank after its first run. Tests that change it take a copy."""
    bank = landed.copy(tmp_path_factory.mktemp("bank"))
    bank.said = bank(f"run --date {LAST_DAY}")
    return bank


@pytest.fixture(scope="session")
def friday(landed, tmp_path_factory):
    """The bank in mid-week use: Friday 29 May is published, and the weekend's files are to come."""
    bank = landed.copy(tmp_path_factory.mktemp("friday"))
    weekend = {
        f: f.read_bytes() for f in bank.folder.glob("landing/transactions/2026-05-3?.parquet")
    }
    for file in weekend:
        file.unlink()
    bank("run --date 2026-05-29")
    for file, content in weekend.items():
        file.write_bytes(content)
    return bank


@pytest.fixture(scope="session")
def saturday(friday, tmp_path_factory):
    """The same after one more night, undisturbed."""
    bank = friday.copy(tmp_path_factory.mktemp("saturday"))
    bank("run --date 2026-05-30")
    return bank
