apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flora
resources:
  - ../../base
  - ../../weights
patches:
  - target: {kind: Deployment, name: flora-code}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/args/5, value: --module-name=flora_assets.definitions.cluster}
  # A run's pod creates its steps' Jobs.
  - target: {kind: RoleBinding, name: flora-jobs}
    patch: |
      - {op: add, path: /subjects/-, value: {kind: ServiceAccount, name: flora-run, namespace: flora}}
configMapGenerator:
  - name: flora-settings
    behavior: replace
    files: [flora.toml]
images:
  - {name: flora, newName: registry.example/flora, newTag: 0.1.0}
  - {name: flora-gpu, newName: registry.example/flora-gpu, newTag: 0.1.0}
