apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: stream-app
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: stream-app }
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials: { name: stream-app, key: STREAM_APP_HTTP_READ_KEY }
