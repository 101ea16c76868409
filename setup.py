"""Where the package lives. Everything else is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    package_dir={"": "jobs"},
    packages=find_packages("jobs"),
    package_data={"spendgraph": ["py.typed", "*/*.html", "*/*.toml"]},
)
