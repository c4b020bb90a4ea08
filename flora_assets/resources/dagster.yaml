telemetry:
  enabled: false

nux:
  enabled: false

# Capturing stdout would put a pipe between `flora label` and its progress bars.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

# Each run already keeps many requests in flight and every core decoding.
concurrency:
  runs:
    max_concurrent_runs: 2

# Without it, a run that was starting when Dagster stopped would keep its slot for good.
run_monitoring:
  enabled: true
  poll_interval_seconds: 10
  start_timeout_seconds: 120
  cancel_timeout_seconds: 120

# Dagster's default creates a database for each run, which makes a small batch a quarter slower.
# The folder is not spelled out, so that the lake can move.
event_log_storage:
  module: dagster._core.storage.event_log
  class: ConsolidatedSqliteEventLogStorage
  config:
    base_dir: {env: DAGSTER_HOME}

code_servers:
  local_startup_timeout: 900
