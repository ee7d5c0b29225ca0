apiVersion: v1
kind: ConfigMap
metadata:
  name: gitopsd-flux
  labels:
    gitopsd.dev/state: flux
data:
  format: "1"
  arguments: '{"kustomize-controller":["--flux-version=v2.8.8","--flux-namespace=flux-system","--no-remote-bases=true"]}'
