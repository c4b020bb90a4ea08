# The review page. It starts once the Secret `flora-reviewers` exists.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flora-review
spec:
  strategy: {type: Recreate}  # One process knows which reviewer has which episode.
  selector:
    matchLabels: {app.kubernetes.io/name: flora-review}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flora-review}
    spec:
      serviceAccountName: flora
      containers:
        - name: dagster  # The name by which dagster-pod.yaml finds it.
          args: [flora, review, --host=0.0.0.0, --port=3001, --tokens=/etc/reviewers/tokens.toml]
          readinessProbe:
            httpGet: {path: /sign-in, port: 3001}
          resources:
            requests: {cpu: "2", memory: 2Gi}
          volumeMounts:
            - {name: reviewers, mountPath: /etc/reviewers}
      volumes:
        - {name: reviewers, secret: {secretName: flora-reviewers}}
---
apiVersion: v1
kind: Service
metadata:
  name: flora-review
spec:
  selector: {app.kubernetes.io/name: flora-review}
  ports: [{port: 3001}]
