# So that `images:` also reaches the pods that Dagster creates.
images:
  - {kind: ConfigMap, path: data/DAGSTER_CURRENT_IMAGE}
  - {kind: ConfigMap, path: data/FLORA_GPU_IMAGE}
