"""The sample repository and the configuration that deploys it."""

NAMESPACE = "shop"

FILES = {
    "kustomization.yaml": """\
namespace: shop
resources:
  - namespace.yaml
  - settings.yaml
  - web.yaml
  - promotion.yaml
""",
    "namespace.yaml": """\
apiVersion: v1
kind: Namespace
metadata:
  name: shop
""",
    "settings.yaml": """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  level: info
  banner: Summer sale
""",
    "promotion.yaml": """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: promotion
data:
  discount: "10"
""",
    "web.yaml": """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: example.com/shop/web:1.0
          envFrom:
            - configMapRef: {name: settings}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - {port: 80, targetPort: 8080}
""",
}

# The App's interval outlasts the tour, so no repair in it can be the timer's doing.
CONFIGURATION = """\
apiVersion: gitopsd.dev/v1
kind: Source
metadata:
  name: shop
spec:
  url: {url}
  interval: 2s
---
apiVersion: gitopsd.dev/v1
kind: App
metadata:
  name: shop
spec:
  sourceRef:
    name: shop
  interval: 1h
"""

# A late step of the tour adds these files, and LATER_APP to deploy them.
LATER_FILES = {
    "reports/schedule.yaml": """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: report-schedule
data:
  sales: daily
""",
    "reports/archive.yaml": """\
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: report-archive
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
""",
}

LATER_APP = """\
---
apiVersion: gitopsd.dev/v1
kind: App
metadata:
  name: reports
spec:
  sourceRef:
    name: shop
  path: reports
  defaultNamespace: shop
  dependsOn:
    - name: shop
  interval: 1h
"""
