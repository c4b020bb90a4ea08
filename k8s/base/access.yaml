# The webserver and the daemon, which launch and cancel runs.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: flora-launcher
---
# A run's pod.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: flora-run
---
# Whatever never calls Kubernetes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: flora
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: flora-jobs
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, delete]}
  - {apiGroups: [batch], resources: [jobs/status], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
  # To say why a run's pod died.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: flora-jobs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: flora-jobs}
subjects:
  - {kind: ServiceAccount, name: flora-launcher}
