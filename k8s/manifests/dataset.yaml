# Fills the claim with Fashion-MNIST. Files that are already right are kept.
apiVersion: batch/v1
kind: Job
metadata:
  name: podring-dataset
  namespace: podring
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 604800
  template:
    metadata:
      labels:
        sidecar.istio.io/inject: "false" # A proxy would keep the Job from finishing.
    spec:
      automountServiceAccountToken: false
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
          args: [data, fetch, fashion-mnist, --output=/data/fashion-mnist, --mirror=$(MIRROR)]
          env:
            # Any HTTP folder with the four files will do.
            - name: MIRROR
              value: http://fashion-mnist.s3-website.eu-central-1.amazonaws.com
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
