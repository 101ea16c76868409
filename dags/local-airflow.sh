#!/usr/bin/env bash
# Run an airflow command against these DAGs with local Spark; or `serve` them, on loopback only.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
port=${AIRFLOW_PORT:-8080}

# The first spark-submit on PATH must be the project's; the provider's is only a client.
export SPARK_HOME=$("$root/.venv/bin/python" "$root/.venv/bin/find_spark_home.py")
export PYSPARK_PYTHON="$root/.venv/bin/python" SPARK_LOCAL_IP=127.0.0.1
export PATH="$SPARK_HOME/bin:$root/.venv-airflow/bin:$PATH"

export AIRFLOW_HOME=${AIRFLOW_HOME:-$root/build/airflow}
export AIRFLOW__CORE__DAGS_FOLDER="$root/dags" AIRFLOW__CORE__LOAD_EXAMPLES=false
export AIRFLOW__CORE__PARALLELISM=2
export AIRFLOW__API__HOST=127.0.0.1 AIRFLOW__API__PORT=$port
export AIRFLOW__API__BASE_URL="http://127.0.0.1:$port"
export AIRFLOW_CONN_SPARK_DEFAULT='{"conn_type": "spark", "host": "local[*]"}'
[ "$1" = serve ] || exec airflow "$@"

# Not `airflow standalone`: its log servers listen on every interface.
mkdir -p "$AIRFLOW_HOME"
airflow db migrate >"$AIRFLOW_HOME/migrate.log" 2>&1
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
airflow api-server >"$AIRFLOW_HOME/api-server.log" 2>&1 &
airflow dag-processor >"$AIRFLOW_HOME/dag-processor.log" 2>&1 &
airflow scheduler --skip-serve-logs >"$AIRFLOW_HOME/scheduler.log" 2>&1 &
echo "Airflow is starting at $AIRFLOW__API__BASE_URL. Ctrl-C stops it."
echo "The admin password will be in $AIRFLOW_HOME/simple_auth_manager_passwords.json.generated"
wait
