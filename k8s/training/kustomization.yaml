# Not run on a GPU. Apply it after one of the overlays.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flora
resources: [job.yaml]
configMapGenerator:
  - name: flora-training
    files: [flora.toml=qwen3.5-27b.toml, accelerate.yaml=sharded.yaml]
images:
  - {name: flora-train, newName: registry.example/flora-train, newTag: 0.1.0}
