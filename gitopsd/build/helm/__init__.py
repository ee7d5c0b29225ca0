"""Builds Helm charts, by running the real helm.

`render` has the builder and its recipe. `scan` finds a chart's files in a repository, `loading` reads them into a
`LoadedChart` with what `repositories` fetches, and `values` merges the values. `template` runs helm, which sees the
cluster only through `cluster_view`, and `release` has it render one revision of a release. `differences` warns of what
a chart misses without a release, and `clock` stops a chart's clock for a rerender. The builder calls `render`, and the
kustomize package uses the other modules for `helmCharts`.
"""
