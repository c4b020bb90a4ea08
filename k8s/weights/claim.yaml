# The Hugging Face cache that all GPU pods share.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: flora-weights
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 500Gi}
