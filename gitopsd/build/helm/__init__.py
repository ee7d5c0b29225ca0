"""Builds Helm charts, by running the real `helm template`.

`render` has the builder and its recipe. `scan` finds a chart's files in a repository, `loading` reads them into a
`LoadedChart` with what `repositories` fetches, and `values` merges the values. `template` runs helm, which sees the
cluster only through `cluster_view`. `clock` stops a chart's clock for a rerender. The builder calls `render`, and the
kustomize package uses the other modules for `helmCharts`.
"""
