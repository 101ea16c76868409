# Each target makes the environment that it needs.
PYTHON ?= $(firstword $(foreach v,3.15 3,$(shell python$(v) -c 'import sys; assert sys.version_info >= (3, 15); print(sys.executable)' 2>/dev/null)))
BIN := $(CURDIR)/.venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode
DEMO := spendgraph-demo
export PATH := $(BIN):$(PATH)
export UV_SYSTEM_CERTS ?= 1

.PHONY: demo test test-slow test-all drills lint docs airflow bench bench-quick install java lock clean

demo: install
	@spendgraph demo --out $(DEMO)

install: .venv/.base java

test: .venv/.test java
	pytest $(ARGS)

test-slow: .venv/.test .venv-airflow/.installed java
	pytest -m 'slow and not drill' $(ARGS)

test-all: test test-slow

drills: .venv/.test .venv-airflow/.installed java
	pytest -m drill $(ARGS)

lint: .venv/.test
	ruff check . && ruff format --check . && mypy

docs: .venv/.base
	python docs/generate.py

bench: .venv/.bench java
	python -m benchmarks $(ARGS)

bench-quick: .venv/.bench java
	python -m benchmarks --quick $(ARGS)

airflow: install .venv-airflow/.installed
	@test -f $(DEMO)/spendgraph.toml || spendgraph simulate --out $(DEMO)
	@SPENDGRAPH_CONFIG=$(CURDIR)/$(DEMO)/spendgraph.toml dags/local-airflow.sh serve

# Spark needs Java. Install it where that takes no password; otherwise say how.
java:
	@java -version >/dev/null 2>&1 || test -x "$$JAVA_HOME/bin/java" || { \
	  as_root=$$(test $$(id -u) = 0 || echo sudo -n); \
	  command -v apt-get >/dev/null && $$as_root apt-get update -qq && \
	  $$as_root apt-get install -y -qq default-jre-headless >/dev/null; } || { \
	  echo "Spark needs Java 25. Install it, then run this again:"; \
	  if command -v brew >/dev/null; then echo "  brew install --cask temurin@25"; \
	  elif command -v dnf >/dev/null; then echo "  sudo dnf install java-25-openjdk-headless"; \
	  else echo "  sudo apt-get install default-jre-headless"; fi; exit 1; }

$(BIN)/uv:
	@test -n "$(PYTHON)" || { echo "spendgraph needs Python 3.15 or later. Name one: make PYTHON=..."; exit 1; }
	@echo "Making the environment in .venv ..."
	@$(PYTHON) -m venv .venv && $(BIN)/pip install --quiet --disable-pip-version-check uv==0.14.1

.venv/.base: requirements/base.txt pyproject.toml | $(BIN)/uv
	@$(INSTALL) --python .venv -r $< -e . && touch $@

.venv/.test .venv/.bench: .venv/.%: requirements/%.txt .venv/.base
	@$(INSTALL) --python .venv -r $< && touch $@

# Airflow's Spark provider would overwrite parts of pyspark, so it has its own environment.
.venv-airflow/.installed: requirements/airflow.txt | $(BIN)/uv
	@$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-airflow
	@$(INSTALL) --python .venv-airflow -r $< && touch $@

LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.15 --upgrade --no-header --no-annotate
lock: | $(BIN)/uv
	$(LOCK) pyproject.toml -o requirements/base.txt
	$(LOCK) pyproject.toml --extra mlflow --extra neural requirements/test.in -c requirements/base.txt -o requirements/test.txt
	$(LOCK) pyproject.toml --extra neural requirements/bench.in -c requirements/test.txt -o requirements/bench.txt
	$(LOCK) requirements/airflow.in -o requirements/airflow.txt

clean:
	rm -rf .venv .venv-airflow build $(DEMO)
