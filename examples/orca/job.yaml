# Runs train.py from a Job, whose pod is the driver. Put train.py, model.py and torchvision's
# FashionMNIST folder on the claim first, and set both images.
apiVersion: batch/v1
kind: Job
metadata:
  name: podring-orca
  namespace: podring
  labels:
    podring/role: driver # For `podring wait`, `status`, `logs` and `kill`.
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        podring/role: driver # For k8s/manifests/network-policy.yaml.
        sidecar.istio.io/inject: "false" # A proxy would keep the Job from finishing.
    spec:
      serviceAccountName: podring
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: podring-data
      containers:
        - name: podring
          image: podring:latest-python
          imagePullPolicy: IfNotPresent
          args:
            - submit
            - --master=k8s
            - --num-executors=2
            - --conf=spark.kubernetes.container.image=podring:latest
            - --py-files=/data/model.py
            - /data/train.py
            - --data_dir=/data
            - --model_path=/data/lenet.pt
          volumeMounts:
            - name: data
              mountPath: /data
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
