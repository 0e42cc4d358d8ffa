apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml

# With the Prometheus operator:
# components: [prometheus-operator]

labels:
  - pairs: { app.kubernetes.io/name: stream-app }
    includeSelectors: true

# The name ends in a hash of the file, so new settings replace the pods.
configMapGenerator:
  - name: stream-app
    files: [stream-app.toml]

images:
  - name: stream-app
    newName: registry.example.com/stream-app
    newTag: 0.3.0
