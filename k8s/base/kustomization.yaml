apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flora
resources:
  - namespace.yaml
  - access.yaml
  - postgres.yaml
  - dagster-services.yaml
  - review.yaml
patches:
  - path: dagster-pod.yaml
    target: {kind: Deployment}
configurations:
  - image-fields.yaml
generatorOptions:
  # dagster.yaml names these, where kustomize cannot add a hash.
  disableNameSuffixHash: true
configMapGenerator:
  - name: flora-instance
    files: [dagster.yaml, workspace.yaml]
  - name: flora-settings
    files: [flora.toml]
  - name: flora-environment
    literals:
      - FLORA_LAKE=s3://my-bucket/flora-lake
      - FLORA_CONFIG=/etc/flora/flora.toml
      - FLORA_GPU_IMAGE=flora-gpu
      - DAGSTER_CURRENT_IMAGE=flora
      - DAGSTER_HOME=/home/flora
      - DAGSTER_PG_HOST=flora-postgres
      - DAGSTER_PG_PORT=5432
      # The first look at a large source opens each of its files.
      - DAGSTER_SENSOR_GRPC_TIMEOUT_SECONDS=1800
