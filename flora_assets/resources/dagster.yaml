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

event_log_storage:
  module: flora_assets.resources.event_log
  class: EventLog

run_storage:
  module: flora_assets.resources.event_log
  class: RunStorage

schedule_storage:
  module: flora_assets.resources.event_log
  class: ScheduleStorage

code_servers:
  local_startup_timeout: 900
