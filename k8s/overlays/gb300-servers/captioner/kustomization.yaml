apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../server]
nameSuffix: -captioner
labels:
  - pairs: {flora/role: captioner}
    includeSelectors: true
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: vllm
      spec:
        template:
          spec:
            containers:
              - name: vllm
                env:
                  - {name: MODEL, value: Qwen/Qwen3.5-27B}
                  - {name: GPUS, value: "1"}  # as below
                resources:
                  limits: {nvidia.com/gpu: 1}
