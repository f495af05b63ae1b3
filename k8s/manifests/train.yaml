# This Job's pod is the driver. It starts the executors from its own image, and deletes them again.
apiVersion: batch/v1
kind: Job
metadata:
  name: podring-train
  namespace: podring
  labels:
    podring/role: driver # For `podring wait`, `status`, `logs` and `kill`.
spec:
  # A driver that is killed or evicted is started again, and goes on from the state that it keeps
  # in its output. One that ends by itself has a reason.
  backoffLimit: 6
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: FailJob
        onExitCodes: {containerName: podring, operator: In, values: [1, 2]}
  ttlSecondsAfterFinished: 604800
  template:
    metadata:
      labels:
        podring/role: driver # For network-policy.yaml.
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
          image: podring
          imagePullPolicy: IfNotPresent
          # Waits for the last file of dataset.yaml. Without that Job, leave this command out.
          command: [wait-for-data, /data/fashion-mnist/t10k-labels-idx1-ubyte.gz, "600", podring]
          args:
            - train
            - --master=k8s
            - --name=podring-train
            - --num-executors=2
            - --executor-cores=1
            - --executor-memory=1g
            - --label=disruption-budget=podring
            - --volume=claim:podring-data:/data
            - --data=/data/fashion-mnist
            - --model=lenet
            - --epochs=2
            - --output=/data/runs/lenet
            - --overwrite
          volumeMounts:
            - name: data
              mountPath: /data
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
