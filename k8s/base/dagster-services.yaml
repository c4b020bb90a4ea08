# dagster-pod.yaml holds what the deployments share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flora-code
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: flora-code}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flora-code}
    spec:
      serviceAccountName: flora
      containers:
        - name: dagster
          args: [dagster, api, grpc, --host=0.0.0.0, --port=4000, --module-name=flora_assets.definitions]
          readinessProbe:
            tcpSocket: {port: 4000}
          resources:
            requests: {cpu: "2", memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: flora-code
spec:
  selector: {app.kubernetes.io/name: flora-code}
  ports: [{port: 4000}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flora-webserver
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: flora-webserver}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flora-webserver}
    spec:
      serviceAccountName: flora-launcher
      containers:
        - name: dagster
          args: [dagster-webserver, --host=0.0.0.0, --port=3000, --workspace=/home/flora/workspace.yaml]
          readinessProbe:
            httpGet: {path: /server_info, port: 3000}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: flora-webserver
spec:
  selector: {app.kubernetes.io/name: flora-webserver}
  ports: [{port: 3000}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flora-daemon
spec:
  strategy: {type: Recreate}  # Two daemons would each launch every run.
  selector:
    matchLabels: {app.kubernetes.io/name: flora-daemon}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flora-daemon}
    spec:
      serviceAccountName: flora-launcher
      containers:
        - name: dagster
          args: [dagster-daemon, run, --workspace=/home/flora/workspace.yaml]
          livenessProbe:
            exec:
              command: [dagster-daemon, liveness-check]
            initialDelaySeconds: 120
            periodSeconds: 120
            timeoutSeconds: 60
          resources:
            requests: {cpu: 500m, memory: 1Gi}
