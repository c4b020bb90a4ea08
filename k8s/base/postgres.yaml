apiVersion: v1
kind: Service
metadata:
  name: flora-postgres
spec:
  selector: {app.kubernetes.io/name: flora-postgres}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: flora-postgres
spec:
  serviceName: flora-postgres
  selector:
    matchLabels: {app.kubernetes.io/name: flora-postgres}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flora-postgres}
    spec:
      serviceAccountName: flora
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:18
          args: [-c, max_connections=500]
          env:
            - {name: POSTGRES_USER, value: dagster}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: flora-secrets, key: DAGSTER_PG_PASSWORD}
          readinessProbe:
            exec:
              command: [pg_isready, --host=127.0.0.1, --username=dagster]
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
