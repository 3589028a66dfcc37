# Two ways to run a topology: an owner with a standby, and a cluster. Keep the one that you need, and change the image,
# the program and the places. See docs/operations.md. The secrets come first:
#
#   kubectl create secret generic adstats --from-file=token --from-file=cassandra-password --from-file=cluster-secret

apiVersion: v1
kind: ConfigMap
metadata:
  name: adstats
data:
  SUMMERHOUSE_SPOUT: kafka://kafka:9092/events
  SUMMERHOUSE_STORE: cassandra://cassandra:9042/summerhouse?username=adstats&password=file:/etc/adstats/cassandra-password
  SUMMERHOUSE_LISTEN: 0.0.0.0:8080
  SUMMERHOUSE_LOG_FORMAT: json
  SUMMERHOUSE_WORKERS: "2"
---
# One pod owns the deployment, and the other stands by.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: adstats
spec:
  replicas: 2
  # A standby is ready, so an old pod is stopped only once the new code has passed its checks.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: adstats}
  template:
    metadata:
      labels: {app: adstats}
    spec:
      automountServiceAccountToken: false
      # A Service named `summerhouse-store` would otherwise set variables that look like ours.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: adstats}
      containers:
        - name: adstats
          image: registry.example/adstats:1
          command: [adstats, run, --token-file, /etc/adstats/token]
          envFrom:
            - configMapRef: {name: adstats}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: "2", memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/adstats, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: adstats}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: adstats
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: adstats}
---
# The cluster's processes must find each other before any of them is ready.
apiVersion: v1
kind: Service
metadata:
  name: adstats-cluster
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: adstats-cluster}
  ports:
    - {name: cluster, port: 7100}
    - {name: http, port: 8080}
---
# One run on three pods. Pod 0 coordinates, and has the figures.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: adstats-cluster
spec:
  serviceName: adstats-cluster
  # As many as SUMMERHOUSE_CLUSTER lists.
  replicas: 3
  podManagementPolicy: Parallel
  # All processes must run the same code, so upgrade them together: kubectl delete pods -l app=adstats-cluster
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {app: adstats-cluster}
  template:
    metadata:
      labels: {app: adstats-cluster}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: adstats
          image: registry.example/adstats:1
          command: [adstats, run, --token-file, /etc/adstats/token]
          envFrom:
            - configMapRef: {name: adstats}
          env:
            - name: SUMMERHOUSE_DEPLOYMENT
              value: adstats-cluster
            - name: SUMMERHOUSE_CLUSTER
              value: adstats-cluster-0.adstats-cluster:7100,adstats-cluster-1.adstats-cluster:7100,adstats-cluster-2.adstats-cluster:7100
            # This label needs Kubernetes 1.28 or later.
            - name: SUMMERHOUSE_PROCESS
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - name: SUMMERHOUSE_CLUSTER_SECRET
              valueFrom:
                secretKeyRef: {name: adstats, key: cluster-secret}
          ports:
            - {name: cluster, containerPort: 7100}
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: "2", memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/adstats, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: adstats}
