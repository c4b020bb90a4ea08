"""How Dagster runs are executed: in this process, in several threads, or on Kubernetes."""
