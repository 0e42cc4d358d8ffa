apiVersion: v1
kind: Service
metadata:
  name: stream-app
spec:
  ports:
    - { name: http, port: 6066, targetPort: http }
