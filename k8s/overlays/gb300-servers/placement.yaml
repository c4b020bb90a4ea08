# Which nodes the servers run on.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: each
spec:
  template:
    spec:
      nodeSelector:
        nvidia.com/gpu.product: NVIDIA-GB300
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        - {key: kubernetes.io/arch, value: arm64, effect: NoSchedule}
