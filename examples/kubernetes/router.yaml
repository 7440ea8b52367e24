# Routes to the ready pods of its own namespace that have the label app=vllm.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: perigee
spec:
  replicas: 1
  selector:
    matchLabels:
      app: perigee
  template:
    metadata:
      labels:
        app: perigee
    spec:
      serviceAccountName: perigee
      # More than --drain-delay and --drain-timeout together.
      terminationGracePeriodSeconds: 30
      containers:
        - name: router
          image: perigee:local # built from the Dockerfile; name your registry here
          args:
            - --service-discovery=k8s
            - --k8s-namespace=$(NAMESPACE)
            - --k8s-label-selector=app=vllm
            - --k8s-port=8000
            - --script-dir=/etc/perigee/scripts
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: http
              containerPort: 8001
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            failureThreshold: 1
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 10
          resources:
            requests: { cpu: 500m, memory: 256Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            # The whole volume: a subPath is never updated.
            - { name: scripts, mountPath: /etc/perigee/scripts, readOnly: true }
      volumes:
        - name: scripts
          configMap:
            name: perigee-scripts
---
apiVersion: v1
kind: Service
metadata:
  name: perigee
spec:
  selector:
    app: perigee
  ports:
    - { name: http, port: 80, targetPort: http }
