# Measures the cluster and the claim, once dataset.yaml has filled it. It is not among the resources
# of kustomization.yaml, since a job beside it would spoil its figures. Set the image below, then:
#
#   kubectl apply -f k8s/manifests/bench.yaml
#   podring logs --namespace podring --follow podring-bench
apiVersion: batch/v1
kind: Job
metadata:
  name: podring-bench
  namespace: podring
  labels:
    podring/role: driver # For `podring wait`, `status`, `logs` and `kill`.
spec:
  backoffLimit: 0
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
          args:
            - bench
            - --master=k8s
            - --name=podring-bench
            - --num-executors=2
            - --executor-cores=1
            - --executor-memory=1g
            - --volume=claim:podring-data:/data
            - --data=/data/fashion-mnist
            - --output=/data/runs/bench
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
