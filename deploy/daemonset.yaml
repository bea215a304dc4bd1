# An agent on every node, which sends to a Collector. Set the image, which deploy/Containerfile
# builds, and the endpoint. It is checked against Kubernetes's schema, and has not run on a cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: rootward
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rootward
  namespace: rootward
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rootward
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rootward
    spec:
      # Files are opened through /proc/PID, so the agent must see every process.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: registry.example/rootward:0.1.0
          args: [agent, --all, --otlp, --metrics, "0.0.0.0:9464"]
          env:
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: http://otel-collector.observability:4318
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: k8s.node.name=$(NODE),host.name=$(NODE)
            - name: ROOTWARD_CACHE_DIR
              value: /var/lib/rootward/cache
          ports:
            - name: metrics
              containerPort: 9464
          resources:
            requests: {cpu: 20m, memory: 200Mi}
            limits: {memory: 1Gi}
          securityContext:
            # Kubernetes gives added capabilities to root alone.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # Add SYS_ADMIN where kernel.perf_event_paranoid is over 2, as on Debian.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYSLOG]
            # Runtimes' default profiles forbid reading processes outside the container, and some
            # forbid perf_event_open.
            appArmorProfile: {type: Unconfined}
            seccompProfile: {type: Unconfined}
          volumeMounts:
            - name: state
              mountPath: /var/lib/rootward
      volumes:
        # The spool outlives the pod.
        - name: state
          hostPath: {path: /var/lib/rootward-agent, type: DirectoryOrCreate}
