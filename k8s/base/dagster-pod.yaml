apiVersion: apps/v1
kind: Deployment
metadata:
  name: each
spec:
  template:
    metadata:
      labels: {flora/client: "true"}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dagster
          image: flora
          envFrom:
            - configMapRef: {name: flora-environment}
            - secretRef: {name: flora-secrets}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /home/flora}
            - {name: instance, mountPath: /home/flora/dagster.yaml, subPath: dagster.yaml}
            - {name: instance, mountPath: /home/flora/workspace.yaml, subPath: workspace.yaml}
            - {name: settings, mountPath: /etc/flora}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: instance, configMap: {name: flora-instance}}
        - {name: settings, configMap: {name: flora-settings}}
