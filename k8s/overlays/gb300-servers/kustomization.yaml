apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flora
resources:
  - ../../base
  - ../../weights
  - segmenter
  - captioner
  - rewarder
  - metrics-policy.yaml
patches:
  - path: placement.yaml
    target: {kind: Deployment, labelSelector: flora/role}
configMapGenerator:
  - name: flora-settings
    behavior: replace
    files: [flora.toml]
images:
  - {name: flora, newName: registry.example/flora, newTag: 0.1.0}
