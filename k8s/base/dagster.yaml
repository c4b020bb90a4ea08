telemetry:
  enabled: false

nux:
  enabled: false

storage:
  postgres:
    postgres_db:
      hostname: {env: DAGSTER_PG_HOST}
      port: {env: DAGSTER_PG_PORT}
      db_name: dagster
      username: dagster
      password: {env: DAGSTER_PG_PASSWORD}

# A pod's files go with it. Its output is in `kubectl logs`.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

concurrency:
  runs:
    max_concurrent_runs: 32
  # A pool a model role. Under gb300-ops, each place in one takes GPUs.
  pools:
    granularity: op
    default_limit: 16

run_monitoring:
  enabled: true
  start_timeout_seconds: 1800  # A node may have to be started first.
  free_slots_after_run_end_seconds: 60

run_retries:
  enabled: true
  max_retries: 3
  # Only runs whose pod died. A failed op is the backfill's, which heeds spending caps.
  retry_on_asset_or_op_failure: false

run_launcher:
  module: dagster_k8s
  class: K8sRunLauncher
  config:
    job_namespace: flora
    service_account_name: flora-run
    instance_config_map: flora-instance
    dagster_home: /home/flora
    env_config_maps: [flora-environment]
    env_secrets: [flora-secrets]
    labels: {flora/client: "true"}
    run_k8s_config:
      container_config:
        resources:
          requests: {cpu: "4", memory: 4Gi}
          # Flora runs a decoder a core, and without a limit it would count the node's.
          limits: {cpu: "4", memory: 8Gi}
        security_context:
          allow_privilege_escalation: false
          capabilities: {drop: [ALL]}
        volume_mounts:
          - {name: home, mount_path: /home/flora}
          - {name: settings, mount_path: /etc/flora}
      pod_spec_config:
        termination_grace_period_seconds: 60
        security_context:
          run_as_non_root: true
          run_as_user: 10001
          fs_group: 10001
          seccomp_profile: {type: RuntimeDefault}
        volumes:
          - {name: home, empty_dir: {}}
          - {name: settings, config_map: {name: flora-settings}}
