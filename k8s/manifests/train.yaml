# This Job's pod is the driver. It starts the executors from its own image, and deletes them again.
apiVersion: batch/v1
kind: Job
metadata:
  name: podring-train
  namespace: podring
  labels:
    podring/role: driver # For `podring status`, `logs` and `kill`.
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
        - name: tmp  # A large state passes through a file.
          emptyDir: {}
      containers:
        - name: podring
          image: podring
          imagePullPolicy: IfNotPresent
          # Waits for the last file of dataset.yaml. Without that Job, leave this command out.
          command:
            - /bin/sh
            - -c
            - |
              trap 'exit 143' TERM
              seconds_left=600
              until [ -e /data/fashion-mnist/t10k-labels-idx1-ubyte.gz ]; do
                seconds_left=$$((seconds_left - 1))
                if [ "$seconds_left" = 0 ]; then
                  echo "the dataset has not arrived; see the log of job/podring-dataset" >&2
                  exit 2
                fi
                sleep 1
              done
              exec podring "$@"
            - podring
          args:
            - train
            - --master=k8s
            - --name=podring-train
            - --num-executors=2
            - --executor-cores=1
            - --executor-memory=1g
            - --volume=claim:podring-data:/data
            - --data=/data/fashion-mnist
            - --model=lenet
            - --epochs=2
            - --output=/data/runs/lenet
            - --overwrite
          volumeMounts:
            - name: data
              mountPath: /data
            - name: tmp
              mountPath: /tmp
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
