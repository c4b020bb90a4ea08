apiVersion: v1
kind: Namespace
metadata:
  name: flora
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Dagster's UI and code location have no login. `kubectl port-forward` still reaches them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: flora-pods-only
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {flora/client: "true"}
