apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: flora-training
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 2Ti}  # A checkpoint of 27B, with Adam's state, is over 300 GB.
---
apiVersion: batch/v1
kind: Job
metadata:
  name: flora-training
spec:
  backoffLimit: 3  # Each try resumes from the last checkpoint.
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
  template:
    metadata:
      labels: {flora/client: "true"}
    spec:
      restartPolicy: Never
      serviceAccountName: flora
      automountServiceAccountToken: false
      nodeSelector:
        nvidia.com/gpu.product: NVIDIA-GB300
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        - {key: kubernetes.io/arch, value: arm64, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: train
          image: flora-train
          command: [sh, -ec]
          args:
            - |
              test -e "$RUN/set" || flora train data --role "$ROLE" --out "$RUN/set"
              exec accelerate launch --config_file /etc/flora/accelerate.yaml \
                -m flora_assets train sft --data "$RUN/set" --out "$RUN/model"
          envFrom:
            - configMapRef: {name: flora-environment}
            - secretRef: {name: flora-secrets}
          env:
            - {name: ROLE, value: rewarder}
            - {name: RUN, value: /training/rewarder-1}
            - {name: HF_HOME, value: /weights}
          resources:
            requests: {cpu: "64", memory: 600Gi}
            limits: {nvidia.com/gpu: 4}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /home/flora}
            - {name: instance, mountPath: /home/flora/dagster.yaml, subPath: dagster.yaml}
            - {name: settings, mountPath: /etc/flora}
            - {name: training, mountPath: /training}
            - {name: weights, mountPath: /weights}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: instance, configMap: {name: flora-instance}}
        - {name: settings, configMap: {name: flora-training}}
        - {name: training, persistentVolumeClaim: {claimName: flora-training}}
        - {name: weights, persistentVolumeClaim: {claimName: flora-weights}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
