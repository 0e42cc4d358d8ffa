apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-app
spec:
  # All state is in Kafka, so a pod needs no name, and its disk is only a cache.
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    spec:
      automountServiceAccountToken: false
      # Otherwise the Service named stream-app would add STREAM_APP_* variables of its own.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: stream-app }
      containers:
        - name: worker
          image: stream-app
          args: [run, --config, /etc/stream-app/stream-app.toml, --log-format, json]
          envFrom:
            - secretRef: { name: stream-app }
          ports:
            - { name: http, containerPort: 6066 }
          startupProbe:
            httpGet: { path: /health/live, port: http }
            periodSeconds: 2
            failureThreshold: 60
          # Patient: restoring a large shard keeps a worker busy, and a restart would only begin it again.
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 8
          readinessProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 4
          # A worker uses about one core at most. A CPU limit would only throttle it in bursts.
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/stream-app, readOnly: true }
            - { name: tmp, mountPath: /tmp }
            - { name: cache, mountPath: /var/cache/stream-app }
      volumes:
        - name: settings
          configMap: { name: stream-app }
        - name: tmp
          emptyDir: { sizeLimit: 64Mi }
        - name: cache
          emptyDir: { sizeLimit: 10Gi }
