# Generated from gitopsd/core/spec by `make crds`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sources.gitopsd.dev
spec:
  group: gitopsd.dev
  scope: Namespaced
  names:
    kind: Source
    plural: sources
    shortNames:
    - gsrc
    categories:
    - gitopsd
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: ".status.conditions[?(@.type==\"Ready\")].status"
    - name: Reason
      type: string
      jsonPath: ".status.conditions[?(@.type==\"Ready\")].reason"
    - name: Revision
      type: string
      jsonPath: ".status.revision"
      priority: 1
    - name: Age
      type: date
      jsonPath: ".metadata.creationTimestamp"
    - name: Message
      type: string
      jsonPath: ".status.conditions[?(@.type==\"Ready\")].message"
    schema:
      openAPIV3Schema:
        type: object
        description: A Git repository, and the ref to follow in it.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              url:
                type: string
                minLength: 1
                description: An HTTP(S) or SSH URL or a local path for Git, oci://HOST/NAME for an OCI artifact, or s3://BUCKET/PREFIX.
              ref:
                type: object
                properties:
                  branch:
                    type: string
                  tag:
                    type: string
                  semver:
                    type: string
                    description: The highest tag in this range.
                  name:
                    type: string
                    description: A fully qualified ref.
                  commit:
                    type: string
                    description: A full hash.
                  digest:
                    type: string
                    description: The digest of an OCI artifact's manifest.
                  semverFilter:
                    type: string
                    maxLength: 1024
                    description: A regular expression. Only the tags of an OCI artifact that match it count for `semver`.
                description: Defaults to the remote's HEAD, or to the tag `latest` of an OCI artifact.
              interval:
                type: string
                pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                description: 'How often the remote is polled. Default: `1m`.'
              timeout:
                type: string
                pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                description: 'The deadline of one fetch. Default: `1m`.'
              secretRef:
                type: object
                required:
                - name
                properties:
                  name:
                    type: string
                    pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                    maxLength: 253
                    description: In the referring document's namespace.
                description: Credentials. Without it, git uses those of the user that gitopsd runs as.
              certSecretRef:
                type: object
                required:
                - name
                properties:
                  name:
                    type: string
                    pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                    maxLength: 253
                    description: In the referring document's namespace.
                description: With the key ca.crt, the keys tls.crt and tls.key, or all three.
              proxySecretRef:
                type: object
                required:
                - name
                properties:
                  name:
                    type: string
                    pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                    maxLength: 253
                    description: In the referring document's namespace.
                description: 'With the key address, and perhaps username and password. Default: the proxy that the environment names.'
              serviceAccountName:
                type: string
                pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                maxLength: 253
                description: For a registry, also try the imagePullSecrets of this ServiceAccount.
              provider:
                type: string
                enum:
                - generic
                - aws
                - azure
                - gcp
                description: 'Without a Secret, log in with the Pod''s identity in this cloud. Not for tenants. Default: `generic`.'
              insecure:
                type: boolean
                description: 'Allow plain HTTP beyond loopback and, without a certSecretRef, any certificate of a registry. Default: false.'
              layerSelector:
                type: object
                properties:
                  mediaType:
                    type: string
                    description: 'The first layer of this type is taken. Default: the first of all.'
                  operation:
                    type: string
                    enum:
                    - extract
                    - copy
                    description: 'Either way the layer is a gzipped tar archive. With `copy`, no ignore rule applies to its files. Default: `extract`.'
                description: The layer of an OCI artifact that holds the files.
              endpoint:
                type: string
                description: 'A bucket''s server: a host, perhaps with a port, or a URL. Defaults to Amazon''s, or Google''s for provider gcp.'
              region:
                type: string
                pattern: "^[A-Za-z0-9_-]{0,63}$"
                description: An S3 bucket's region. Without it, the server is asked.
              archive:
                type: object
                required:
                - digest
                properties:
                  digest:
                    type: string
                    description: What the archive must hash to.
                  revision:
                    type: string
                    maxLength: 512
                    description: The name that its publisher gave it.
                description: Makes an HTTP(S) `url` that of a gzipped tar archive, and not of a Git repository.
              verify:
                type: object
                properties:
                  provider:
                    type: string
                    enum:
                    - cosign
                    description: For an OCI artifact. It is the default there.
                  secretRef:
                    type: object
                    required:
                    - name
                    properties:
                      name:
                        type: string
                        pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                        maxLength: 253
                        description: In the referring document's namespace.
                    description: 'The trusted public keys, by the end of their names: .pub for cosign; .asc (OpenPGP) and .sshpub for Git.'
                  matchOIDCIdentity:
                    type: array
                    maxItems: 20
                    items:
                      type: object
                      required:
                      - issuer
                      - subject
                      properties:
                        issuer:
                          type: string
                          maxLength: 1024
                          description: A regular expression for the OIDC issuer. It may match any part, so anchor it.
                        subject:
                          type: string
                          maxLength: 1024
                          description: Likewise, for the identity in the signing certificate.
                    description: 'Instead of secretRef, for cosign''s keyless signatures: the signer must match one of these.'
                  trustedRootSecretRef:
                    type: object
                    required:
                    - name
                    properties:
                      name:
                        type: string
                        pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                        maxLength: 253
                        description: In the referring document's namespace.
                    description: 'With matchOIDCIdentity: the trusted_root.json of a private Sigstore. Default: the public one.'
                  mode:
                    type: string
                    enum:
                    - HEAD
                    - head
                    - Tag
                    - TagAndHEAD
                    description: 'What must be signed in Git: the commit, the followed tag, or both. `head` is Flux''s older spelling. Default: `HEAD`.'
                description: Build only what is signed.
              ignore:
                type: string
                description: Files to leave out, in gitignore syntax. These patterns come after those of .sourceignore files.
              defaultIgnore:
                type: boolean
                description: 'Also leave out what Flux does: links, Git''s files and, if there is no other rule, images, archives, CI files. Default: false.'
              sparseCheckout:
                type: array
                items:
                  type: string
                description: Show only the paths that start with one of these.
              compose:
                type: object
                required:
                - sources
                - copy
                properties:
                  sources:
                    type: array
                    minItems: 1
                    maxItems: 50
                    items:
                      type: object
                      required:
                      - name
                      - alias
                      properties:
                        name:
                          type: string
                          pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                          maxLength: 63
                        namespace:
                          type: string
                          pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                          maxLength: 63
                          description: Defaults to the referring document's namespace.
                        alias:
                          type: string
                          pattern: "^[a-z0-9]([a-z0-9_-]*[a-z0-9])?$"
                          maxLength: 63
                          description: The name by which the copies refer to this Source.
                    description: The Sources to copy from. They may be composed too.
                  copy:
                    type: array
                    minItems: 1
                    maxItems: 1000
                    items:
                      type: object
                      required:
                      - from
                      - to
                      properties:
                        from:
                          type: string
                          pattern: "^@[a-z0-9]([a-z0-9_-]*[a-z0-9])?/.*$"
                          maxLength: 1024
                          description: "`@ALIAS/` and then a file, a directory or a glob."
                        to:
                          type: string
                          pattern: "^@artifact/.*$"
                          maxLength: 1024
                          description: "`@artifact/` and then a path. With a slash at its end, it is a directory."
                        exclude:
                          type: array
                          maxItems: 100
                          items:
                            type: string
                            maxLength: 1024
                          description: Globs for what is not copied.
                        strategy:
                          type: string
                          enum:
                          - Overwrite
                          - Merge
                          - Extract
                          - Mount
                          description: "`Merge` merges YAML into a file that is there, and `Extract` unpacks archives. `Mount` makes `from` into `to`. Default: `Overwrite`."
                    description: Done in this order, so that a later file replaces an earlier one.
                  revision:
                    type: string
                    pattern: "^@[a-z0-9]([a-z0-9_-]*[a-z0-9])?$"
                    description: "`@ALIAS` of the Source whose revision names ours. Defaults to `originRevision`, and then to the first."
                  originRevision:
                    type: string
                    pattern: "^@[a-z0-9]([a-z0-9_-]*[a-z0-9])?$"
                    description: "`@ALIAS` of the Source whose commit the files are said to come from."
                description: 'Copy files from other Sources: into the Git repository at `url`, or without a `url` into an empty directory.'
              helmRepository:
                type: object
                required:
                - url
                properties:
                  passCredentials:
                    type: boolean
                    description: 'Also send the login to other servers, where index.yaml says that a chart is. Default: false.'
                  insecure:
                    type: boolean
                    description: 'Speak plain HTTP to a registry. Default: false.'
                  provider:
                    type: string
                    enum:
                    - generic
                    - aws
                    - azure
                    - gcp
                    description: 'Without a secretRef, log in to a registry with the Pod''s identity in this cloud. Not for tenants. Default: `generic`.'
                  url:
                    type: string
                    description: An https://, http:// or oci:// chart repository. In `helm.repositories`, it covers the paths below it too.
                  secretRef:
                    type: object
                    required:
                    - name
                    properties:
                      name:
                        type: string
                        pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                        maxLength: 253
                        description: In the referring document's namespace.
                    description: With the keys username and password, or .dockerconfigjson.
                  certSecretRef:
                    type: object
                    required:
                    - name
                    properties:
                      name:
                        type: string
                        pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                        maxLength: 253
                        description: In the referring document's namespace.
                    description: With the key ca.crt, the keys tls.crt and tls.key, or all three.
                description: 'Instead of `url`: the index of a chart repository, which the Sources of its charts share.'
              chart:
                type: object
                properties:
                  sourceRef:
                    type: object
                    required:
                    - name
                    properties:
                      name:
                        type: string
                        pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                        maxLength: 63
                      namespace:
                        type: string
                        pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                        maxLength: 63
                        description: Defaults to the referring document's namespace.
                    description: 'A Source of the same namespace: one with `helmRepository`, or one that has the chart at `path`.'
                  repository:
                    type: object
                    required:
                    - url
                    properties:
                      passCredentials:
                        type: boolean
                        description: 'Also send the login to other servers, where index.yaml says that a chart is. Default: false.'
                      insecure:
                        type: boolean
                        description: 'Speak plain HTTP to a registry. Default: false.'
                      provider:
                        type: string
                        enum:
                        - generic
                        - aws
                        - azure
                        - gcp
                        description: 'Without a secretRef, log in to a registry with the Pod''s identity in this cloud. Not for tenants. Default: `generic`.'
                      url:
                        type: string
                        description: An https://, http:// or oci:// chart repository. In `helm.repositories`, it covers the paths below it too.
                      secretRef:
                        type: object
                        required:
                        - name
                        properties:
                          name:
                            type: string
                            pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                            maxLength: 253
                            description: In the referring document's namespace.
                        description: With the keys username and password, or .dockerconfigjson.
                      certSecretRef:
                        type: object
                        required:
                        - name
                        properties:
                          name:
                            type: string
                            pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                            maxLength: 253
                            description: In the referring document's namespace.
                        description: With the key ca.crt, the keys tls.crt and tls.key, or all three.
                    description: 'Instead of sourceRef: a registry, or a repository whose index no other Source shares.'
                  name:
                    type: string
                    description: The chart in a chart repository.
                  version:
                    type: string
                    description: 'With `name`: a version or a range. Default: the newest release.'
                  verify:
                    type: object
                    properties:
                      provider:
                        type: string
                        enum:
                        - cosign
                        description: For an OCI artifact. It is the default there.
                      secretRef:
                        type: object
                        required:
                        - name
                        properties:
                          name:
                            type: string
                            pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                            maxLength: 253
                            description: In the referring document's namespace.
                        description: 'The trusted public keys, by the end of their names: .pub for cosign; .asc (OpenPGP) and .sshpub for Git.'
                      matchOIDCIdentity:
                        type: array
                        maxItems: 20
                        items:
                          type: object
                          required:
                          - issuer
                          - subject
                          properties:
                            issuer:
                              type: string
                              maxLength: 1024
                              description: A regular expression for the OIDC issuer. It may match any part, so anchor it.
                            subject:
                              type: string
                              maxLength: 1024
                              description: Likewise, for the identity in the signing certificate.
                        description: 'Instead of secretRef, for cosign''s keyless signatures: the signer must match one of these.'
                      trustedRootSecretRef:
                        type: object
                        required:
                        - name
                        properties:
                          name:
                            type: string
                            pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                            maxLength: 253
                            description: In the referring document's namespace.
                        description: 'With matchOIDCIdentity: the trusted_root.json of a private Sigstore. Default: the public one.'
                    description: Take a chart from a registry only if it is signed.
                  path:
                    type: string
                    description: 'Instead of `name`: the chart''s directory or archive.'
                  reconcileStrategy:
                    type: string
                    enum:
                    - ChartVersion
                    - Revision
                    description: 'With `path`: take only a new version of the chart, or each revision, whose start is then put in the version. Default: `ChartVersion`.'
                  valuesFiles:
                    type: array
                    items:
                      type: string
                    description: Merged, they replace the chart's values.yaml. They start at the root of the chart or, with `path`, the Source.
                  ignoreMissingValuesFiles:
                    type: boolean
                    description: 'Pass over those of valuesFiles that do not exist. Default: false.'
                  buildMetadata:
                    type: string
                    description: Put after the + of the chart's version.
                  repositories:
                    type: array
                    items:
                      type: object
                      required:
                      - url
                      properties:
                        passCredentials:
                          type: boolean
                          description: 'Also send the login to other servers, where index.yaml says that a chart is. Default: false.'
                        insecure:
                          type: boolean
                          description: 'Speak plain HTTP to a registry. Default: false.'
                        provider:
                          type: string
                          enum:
                          - generic
                          - aws
                          - azure
                          - gcp
                          description: 'Without a secretRef, log in to a registry with the Pod''s identity in this cloud. Not for tenants. Default: `generic`.'
                        url:
                          type: string
                          description: An https://, http:// or oci:// chart repository. In `helm.repositories`, it covers the paths below it too.
                        secretRef:
                          type: object
                          required:
                          - name
                          properties:
                            name:
                              type: string
                              pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                              maxLength: 253
                              description: In the referring document's namespace.
                          description: With the keys username and password, or .dockerconfigjson.
                        certSecretRef:
                          type: object
                          required:
                          - name
                          properties:
                            name:
                              type: string
                              pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                              maxLength: 253
                              description: In the referring document's namespace.
                          description: With the key ca.crt, the keys tls.crt and tls.key, or all three.
                    description: 'With `path`: where dependencies may be fetched from, and with which login. Each covers exactly its URL.'
                  allowRemote:
                    type: array
                    items:
                      type: string
                    description: 'With `path`: globs for further repositories of dependencies, which get no login.'
                description: 'Instead of `url`: one Helm chart, packaged.'
              recurseSubmodules:
                type: boolean
                description: 'Also fetch the submodules, and build with their files. Default: false.'
              allowNamespaces:
                type: array
                items:
                  type: string
                description: Globs for the tenants' namespaces whose Apps may use this Source.
              suspend:
                type: boolean
                description: 'Stop fetching; Apps stay at the last fetched commit. Default: false.'
          status:
            type: object
            description: What gitopsd last found. It follows the kstatus conventions.
            default:
              observedGeneration: -1
            properties:
              observedGeneration:
                type: integer
                format: int64
                description: The generation that this status is about.
              revision:
                type: string
                description: The commit that a Source or an App stands at.
              health:
                type: string
                description: The worst health among an App's objects.
              conditions:
                type: array
                description: Ready, and while they hold, Reconciling or Stalled.
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                items:
                  type: object
                  required:
                  - type
                  - status
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                      format: int64
                    lastTransitionTime:
                      type: string
                      format: date-time
