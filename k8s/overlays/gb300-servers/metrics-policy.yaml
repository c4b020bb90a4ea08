# Besides Flora's own pods, only Prometheus reaches the servers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: vllm-metrics
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: vllm}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 8000}]
