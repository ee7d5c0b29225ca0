# One repository and two Apps. Change the URL and the paths, then see what would happen:
#   gitopsd plan --config config/example.yaml
apiVersion: gitopsd.dev/v1
kind: Source
metadata:
  name: fleet
spec:
  url: https://git.example.com/team/fleet.git
  ref:
    branch: main
  interval: 1m # between fetches
---
apiVersion: gitopsd.dev/v1
kind: App
metadata:
  name: platform
spec:
  sourceRef:
    name: fleet
  path: platform # built with kustomize if it has a kustomization.yaml, else read as plain manifests
---
apiVersion: gitopsd.dev/v1
kind: App
metadata:
  name: web
spec:
  sourceRef:
    name: fleet
  path: apps/web
  defaultNamespace: web # for objects that name none
  createNamespace: true
  interval: 10m # between full reconciles; a new commit does not wait for one
  fieldManagers:
    deny: [deploy-script*] # stripped like kubectl's edits
