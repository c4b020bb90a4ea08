apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}  # There may be no GPU to spare.
  progressDeadlineSeconds: 3600
  selector:
    matchLabels: {app.kubernetes.io/name: vllm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: vllm}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      serviceAccountName: flora
      automountServiceAccountToken: false
      enableServiceLinks: false  # vLLM would read VLLM_* variables as its own.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.35.0
          command: [vllm, serve]
          args:
            - $(MODEL)
            - --port=8000
            - --tensor-parallel-size=$(GPUS)
            - --reasoning-parser=qwen3
            - --trust-request-mm-kwargs
            - --enable-prefix-caching
            - --max-model-len=auto
            - --max-num-queued-reqs=1024
          env:
            - {name: HOME, value: /home/flora}
            - {name: USER, value: flora}  # torch asks for a name, and the image has none for this id.
            - {name: HF_HOME, value: /weights}
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: flora-secrets, key: HF_TOKEN, optional: true}
          ports: [{containerPort: 8000}]
          startupProbe:
            httpGet: {path: /health, port: 8000}
            periodSeconds: 10
            failureThreshold: 360  # The first start downloads the weights.
          readinessProbe:
            httpGet: {path: /health, port: 8000}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: 8000}
            periodSeconds: 30
            timeoutSeconds: 20
          resources:
            requests: {cpu: "16", memory: 96Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /home/flora}
            - {name: weights, mountPath: /weights}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: weights, persistentVolumeClaim: {claimName: flora-weights}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector: {app.kubernetes.io/name: vllm}
  ports: [{port: 8000}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: vllm
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: vllm}
  minReplicas: 1
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: "vllm:num_requests_waiting"}
        target: {type: AverageValue, averageValue: "16"}
  behavior:
    # A replica takes minutes to load.
    scaleUp:
      policies: [{type: Percent, value: 100, periodSeconds: 300}]
    scaleDown:
      stabilizationWindowSeconds: 900
