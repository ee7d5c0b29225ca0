"""Maps Argo CD's objects to our documents, with no I/O.

`apps` maps an Application, and `app_sets` an ApplicationSet. Both work on an `Application` and look up what is shared
in the `ArgoInstallation`. `sources` and `helm` map what is built, `policy` maps when it is written, and `nesting`
handles Applications that deploy Applications. `argocd.convert` calls this package.
"""
