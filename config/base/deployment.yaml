apiVersion: apps/v1
kind: Deployment
metadata:
  name: gitopsd
spec:
  replicas: 1
  strategy:
    # The Lease keeps two daemons from writing at once, and a new Pod that fails leaves the old one running.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      serviceAccountName: gitopsd
      # The Service would otherwise put GITOPSD_PORT and the like among the daemon's own settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: gitopsd
          image: gitopsd
          args:
            - run
            - --config=/etc/gitopsd
            - --crds
            - --listen=0.0.0.0:8080
            - --api-token-file=/var/run/secrets/gitopsd/token
            - --read-token-file=/var/run/secrets/gitopsd/read-token # An optional key of the same Secret.
            - --cache-dir=/var/cache/gitopsd
          env:
            - {name: TMPDIR, value: /tmp}
          ports:
            - name: http
              containerPort: 8080
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            # Builds get half of it; see --build-memory. It also covers the bodies of webhooks and what is in /tmp.
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/gitopsd, readOnly: true}
            - {name: api-token, mountPath: /var/run/secrets/gitopsd, readOnly: true}
            - {name: cache, mountPath: /var/cache/gitopsd}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: gitopsd-config}
        - name: api-token
          secret: {secretName: gitopsd-api-token, defaultMode: 288} # 0440
        - name: cache
          emptyDir: {}
        - name: tmp # Decrypted files pass through it, so it is kept off the disk.
          emptyDir: {medium: Memory, sizeLimit: 256Mi}
