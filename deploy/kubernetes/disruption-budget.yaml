apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-app
spec:
  maxUnavailable: 1
  # While Kafka is away no worker is ready, and that must not block the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: stream-app }
