# Generated from gitopsd/core/spec by `make crds`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apps.gitopsd.dev
spec:
  group: gitopsd.dev
  scope: Namespaced
  names:
    kind: App
    plural: apps
    shortNames:
    - gapp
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
    - name: Health
      type: string
      jsonPath: ".status.health"
    - name: Source
      type: string
      jsonPath: ".spec.sourceRef.name"
      priority: 1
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
        description: Objects to build from a Source or a chart, and to keep as they are declared.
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
                description: The Source to build from. Required, unless there is a helm.chart.
              path:
                type: string
                description: 'The directory to build, from the repository''s root. Default: `.`.'
              dialect:
                type: string
                enum:
                - gitopsd
                - flux
                description: 'With `flux`, files are read, decrypted, substituted and applied by the rules of Flux''s kustomize-controller. Default: `gitopsd`.'
              directory:
                type: object
                properties:
                  recurse:
                    type: boolean
                    description: 'Read subdirectories too. Default: true.'
                  include:
                    type: array
                    items:
                      type: string
                    description: Read only files that match one of these.
                  exclude:
                    type: array
                    items:
                      type: string
                    description: Wins over include.
                description: Which files of a plain directory are read.
              defaultNamespace:
                type: string
                pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                maxLength: 63
                description: 'For namespaced objects that name none. Default: `default`.'
              createNamespace:
                type: boolean
                description: 'Create targetNamespace, or else defaultNamespace, if it is missing. It is never pruned. Default: false.'
              targetNamespace:
                type: string
                pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                maxLength: 63
                description: Overrides every object's namespace.
              namePrefix:
                type: string
                description: Put before the objects' names, as kustomize does it.
              nameSuffix:
                type: string
                description: Put after the objects' names, as kustomize does it.
              commonMetadata:
                type: object
                properties:
                  labels:
                    type: object
                    additionalProperties:
                      type: string
                  annotations:
                    type: object
                    additionalProperties:
                      type: string
                description: Labels and annotations for every object. They reach no selector and no pod template.
              patches:
                type: array
                items:
                  type: object
                  required:
                  - patch
                  properties:
                    patch:
                      type: string
                      description: A strategic merge patch or a JSON patch, as text.
                    target:
                      type: object
                      properties:
                        group:
                          type: string
                        version:
                          type: string
                        kind:
                          type: string
                        namespace:
                          type: string
                        name:
                          type: string
                        annotationSelector:
                          type: string
                        labelSelector:
                          type: string
                description: Applied by kustomize, over any kind of build.
              images:
                type: array
                items:
                  type: object
                  required:
                  - name
                  properties:
                    name:
                      type: string
                    newName:
                      type: string
                    newTag:
                      type: string
                    digest:
                      type: string
                    merge:
                      type: boolean
                      description: 'Keep the name, or the tag and digest, of the kustomization''s own entry for this image, unless given here. Default: false.'
                description: Other names, tags or digests for container images.
              components:
                type: array
                items:
                  type: string
                description: Directories of kustomize components, relative to the path.
              ignoreMissingComponents:
                type: boolean
                description: 'Leave out the components whose directories do not exist. Default: false.'
              buildMetadata:
                type: array
                items:
                  type: string
                  enum:
                  - originAnnotations
                  - transformerAnnotations
                description: The annotations with which kustomize says where each object came from, and what changed it.
              postBuild:
                type: object
                properties:
                  substitute:
                    type: object
                    additionalProperties:
                      type: string
                    description: Values for ${NAME} in the built objects. They win over substituteFrom.
                  substituteFrom:
                    type: array
                    items:
                      type: object
                      required:
                      - kind
                      - name
                      properties:
                        kind:
                          type: string
                          enum:
                          - ConfigMap
                          - Secret
                        name:
                          type: string
                          pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                          maxLength: 253
                          description: In the App's namespace.
                        optional:
                          type: boolean
                          description: 'If the object does not exist, it counts as empty. Default: false.'
                    description: Objects whose keys are variables. A later one wins over an earlier one.
                  unset:
                    type: string
                    enum:
                    - fail
                    - empty
                    description: 'What a variable with neither a value nor a default does: fail the build, or count as empty. Default: `fail`.'
                  substituteStrategy:
                    type: string
                    enum:
                    - Always
                    - WithVariables
                    description: 'With `WithVariables`, nothing is replaced while there is no variable: not a default, and not `$$`. Default: `Always`.'
                description: Variables to replace in the built objects.
              decryption:
                type: object
                required:
                - provider
                properties:
                  provider:
                    type: string
                    enum:
                    - sops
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
                    description: 'Default: gitopsd''s own identity.'
                  sharedSecretRef:
                    type: object
                    required:
                    - name
                    - namespace
                    properties:
                      name:
                        type: string
                        pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                        maxLength: 253
                        description: In the referring document's namespace.
                      namespace:
                        type: string
                        pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                        maxLength: 63
                    description: A Secret of any namespace, whose age keys are used. Not for tenants.
                description: Decrypt the files that are encrypted with SOPS.
              kustomize:
                type: object
                properties:
                  enableHelm:
                    type: boolean
                    description: 'Allow `helmCharts` in a kustomization. Default: false.'
                  allowRemote:
                    type: array
                    items:
                      type: string
                    description: Globs for the remote bases, files and chart repositories that a build may fetch.
                  labels:
                    type: array
                    items:
                      type: object
                      required:
                      - pairs
                      properties:
                        pairs:
                          type: object
                          additionalProperties:
                            type: string
                        includeSelectors:
                          type: boolean
                          description: 'Also put them in selectors and pod templates. Default: false.'
                        includeTemplates:
                          type: boolean
                          description: 'Also put them in pod templates. Default: false.'
                    description: As in a kustomization, after its own.
                  commonAnnotations:
                    type: object
                    additionalProperties:
                      type: string
                    description: Unlike commonMetadata, these reach pod templates.
                  replicas:
                    type: array
                    items:
                      type: object
                      required:
                      - name
                      - count
                      properties:
                        name:
                          type: string
                        count:
                          type: integer
                          minimum: 0
                    description: Counts for the workloads of these names.
                description: What a kustomization may fetch, and further edits to it.
              helm:
                type: object
                properties:
                  releaseName:
                    type: string
                    pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                    maxLength: 63
                    description: 'Default: the App''s name.'
                  valuesFiles:
                    type: array
                    items:
                      type: string
                    description: Relative to the App's path. In an App with no sourceRef, files of the chart.
                  ignoreMissingValuesFiles:
                    type: boolean
                    description: 'Pass over those of valuesFiles that do not exist. Default: false.'
                  values:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: Win over valuesFrom, which wins over valuesFiles.
                  valuesFrom:
                    type: array
                    items:
                      type: object
                      required:
                      - kind
                      - name
                      properties:
                        kind:
                          type: string
                          enum:
                          - ConfigMap
                          - Secret
                        name:
                          type: string
                          pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                          maxLength: 253
                        valuesKey:
                          type: string
                          description: 'Default: `values.yaml`.'
                        targetPath:
                          type: string
                          description: The key holds one value, which goes to this path, as with `helm --set`.
                        optional:
                          type: boolean
                          description: 'Go on if the object or the key is missing. Default: false.'
                        literal:
                          type: boolean
                          description: 'With targetPath: the value is text, whatever it looks like. Default: false.'
                  valuesMerging:
                    type: string
                    enum:
                    - layered
                    - flux
                    description: 'With `flux`, a targetPath reaches into the inline values, and its value is read wholly as by `helm --set`. Default: `layered`.'
                  postRenderers:
                    type: array
                    items:
                      type: object
                      properties:
                        kustomize:
                          type: object
                          properties:
                            patches:
                              type: array
                              items:
                                type: object
                                required:
                                - patch
                                properties:
                                  patch:
                                    type: string
                                    description: A strategic merge patch or a JSON patch, as text.
                                  target:
                                    type: object
                                    properties:
                                      group:
                                        type: string
                                      version:
                                        type: string
                                      kind:
                                        type: string
                                      namespace:
                                        type: string
                                      name:
                                        type: string
                                      annotationSelector:
                                        type: string
                                      labelSelector:
                                        type: string
                            images:
                              type: array
                              items:
                                type: object
                                required:
                                - name
                                properties:
                                  name:
                                    type: string
                                  newName:
                                    type: string
                                  newTag:
                                    type: string
                                  digest:
                                    type: string
                                  merge:
                                    type: boolean
                                    description: 'Keep the name, or the tag and digest, of the kustomization''s own entry for this image, unless given here. Default: false.'
                        commonMetadata:
                          type: object
                          properties:
                            labels:
                              type: object
                              additionalProperties:
                                type: string
                            annotations:
                              type: object
                              additionalProperties:
                                type: string
                          description: Labels and annotations that are added after those edits.
                    description: Edits to what the templates render, one after the other. They leave crds/ alone.
                  postRenderStrategy:
                    type: string
                    enum:
                    - combined
                    - separate
                    - nohooks
                    description: 'Whether postRenderers get the hooks with the other objects, in a run of their own, or not at all. Default: `combined`.'
                  skipCrds:
                    type: boolean
                    description: 'Leave out the chart''s crds/ directories. Default: false.'
                  disableHooks:
                    type: boolean
                    description: 'Run none of the chart''s hooks, other than its tests. Default: false.'
                  chart:
                    type: object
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
                      repo:
                        type: string
                        description: An https://, http:// or oci:// chart repository.
                      name:
                        type: string
                      version:
                        type: string
                        description: 'A version or a range. Default: the newest release.'
                      digest:
                        type: string
                        description: Of the archive in an HTTP repository, or of the manifest in an OCI one.
                      interval:
                        type: string
                        pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                        description: 'How often the repository is asked for a newer chart. Default: `10m`.'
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
                        description: 'Instead of `repo`: a Source that has the chart at `path`.'
                      path:
                        type: string
                        description: 'Default: `.`.'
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
                      trackDigest:
                        type: string
                        enum:
                        - Revision
                        - Content
                        description: 'With sourceRef: end the chart''s version in twelve digits of the Source''s revision, or of its files'' digest.'
                    description: A chart from elsewhere.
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
                    description: Where dependencies and a kustomization's helmCharts may be fetched from, and with which login.
                  lifecycle:
                    type: string
                    enum:
                    - template
                    - release
                    description: 'Whether the chart means what it means to `helm template`, or to `helm upgrade --install`. Default: `template`.'
                  test:
                    type: boolean
                    description: 'With release: run the chart''s tests after each install and upgrade. Default: false.'
                  testFilters:
                    type: array
                    items:
                      type: object
                      required:
                      - name
                      properties:
                        name:
                          type: string
                          description: The name of a test's object.
                        exclude:
                          type: boolean
                          description: 'Default: false.'
                    description: 'With release: the tests to leave out and, if any entry is not an exclusion, the only ones to run.'
                  testTimeout:
                    type: string
                    pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                    description: 'With release: how long each test is waited for. Default: the App''s timeout.'
                  driftDetection:
                    type: string
                    enum:
                    - enabled
                    - warn
                    - disabled
                    description: 'With release: whether drift is repaired, noted or left until the next upgrade, as in Flux.'
                  driftExclusions:
                    type: array
                    items:
                      type: object
                      properties:
                        group:
                          type: string
                        version:
                          type: string
                        kind:
                          type: string
                        namespace:
                          type: string
                        name:
                          type: string
                        annotationSelector:
                          type: string
                        labelSelector:
                          type: string
                    description: 'With driftDetection: the objects whose drift is left until the next upgrade.'
                  forceAt:
                    type: string
                    description: 'With release: a new text here makes an upgrade, although nothing else has changed.'
                  resetAt:
                    type: string
                    description: 'With release: any change of this text gives a revision that has failed all of its tries again.'
                  storageNamespace:
                    type: string
                    pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                    maxLength: 63
                    description: 'With release: where Helm''s records are kept. Default: the release''s namespace.'
                  maxHistory:
                    type: integer
                    minimum: 0
                    description: 'With release: how many of those records are kept. 0 keeps all. Default: 5.'
                  install:
                    type: object
                    properties:
                      disableHooks:
                        type: boolean
                        description: 'Default: false.'
                      timeout:
                        type: string
                        pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                        description: 'How long each hook, and then health, is waited for. Default: the App''s timeout.'
                      disableWait:
                        type: boolean
                        description: 'Wait for no object''s health, even if the App does otherwise. Default: false.'
                      disableWaitForJobs:
                        type: boolean
                        description: 'Wait for no Job, other than hooks. Default: false.'
                      disableSchemaValidation:
                        type: boolean
                        description: 'Do not check the values against the chart''s values.schema.json. Default: false.'
                      disableTakeOwnership:
                        type: boolean
                        description: 'Refuse an existing object that lacks the release''s marks. Default: false.'
                      strategy:
                        type: object
                        properties:
                          name:
                            type: string
                            enum:
                            - RemediateOnFailure
                            - RetryOnFailure
                            description: 'RetryOnFailure leaves a failed release as it is, and tries the rest of it again. Default: `RemediateOnFailure`.'
                          retryInterval:
                            type: string
                            pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                            description: 'The pause before each such try. Default: `5m`.'
                      crds:
                        type: string
                        enum:
                        - Skip
                        - Create
                        - CreateReplace
                        description: 'What is done with the chart''s crds/ directories. Default: `Create`.'
                      remediation:
                        type: object
                        properties:
                          retries:
                            type: integer
                            description: 'How often to try again, with a remediation before each try. A negative number sets no limit. Default: 0.'
                          remediateLastFailure:
                            type: boolean
                            description: 'Remediate also when no retry is left. Default: only for an upgrade with retries.'
                          ignoreTestFailures:
                            type: boolean
                            description: 'A failing test is only noted. Default: false.'
                    description: 'With release: CRDs, hooks and failures of a first install.'
                  upgrade:
                    type: object
                    properties:
                      disableHooks:
                        type: boolean
                        description: 'Default: false.'
                      timeout:
                        type: string
                        pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                        description: 'How long each hook, and then health, is waited for. Default: the App''s timeout.'
                      disableWait:
                        type: boolean
                        description: 'Wait for no object''s health, even if the App does otherwise. Default: false.'
                      disableWaitForJobs:
                        type: boolean
                        description: 'Wait for no Job, other than hooks. Default: false.'
                      disableSchemaValidation:
                        type: boolean
                        description: 'Do not check the values against the chart''s values.schema.json. Default: false.'
                      disableTakeOwnership:
                        type: boolean
                        description: 'Refuse an existing object that lacks the release''s marks. Default: false.'
                      strategy:
                        type: object
                        properties:
                          name:
                            type: string
                            enum:
                            - RemediateOnFailure
                            - RetryOnFailure
                            description: 'RetryOnFailure leaves a failed release as it is, and tries the rest of it again. Default: `RemediateOnFailure`.'
                          retryInterval:
                            type: string
                            pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                            description: 'The pause before each such try. Default: `5m`.'
                      crds:
                        type: string
                        enum:
                        - Skip
                        - Create
                        - CreateReplace
                        description: 'What is done with the chart''s crds/ directories. Default: `Skip`.'
                      force:
                        type: boolean
                        description: 'Recreate an object whose immutable field the upgrade changes. Default: false.'
                      cleanupOnFail:
                        type: boolean
                        description: 'Delete the objects that a failed upgrade created. Default: false.'
                      preserveValues:
                        type: boolean
                        description: 'Start from the values and the defaults of the deployed revision, as `helm upgrade --reuse-values` does. Default: false.'
                      remediation:
                        type: object
                        properties:
                          retries:
                            type: integer
                            description: 'How often to try again, with a remediation before each try. A negative number sets no limit. Default: 0.'
                          remediateLastFailure:
                            type: boolean
                            description: 'Remediate also when no retry is left. Default: only for an upgrade with retries.'
                          ignoreTestFailures:
                            type: boolean
                            description: 'A failing test is only noted. Default: false.'
                          strategy:
                            type: string
                            enum:
                            - rollback
                            - uninstall
                            description: 'How a failed upgrade is remediated. A failed install is always uninstalled. Default: `rollback`.'
                    description: 'With release: the same for an upgrade.'
                  rollback:
                    type: object
                    properties:
                      disableHooks:
                        type: boolean
                        description: 'Default: false.'
                      timeout:
                        type: string
                        pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                        description: 'How long each hook, and then health, is waited for. Default: the App''s timeout.'
                      disableWait:
                        type: boolean
                        description: 'Wait for no object''s health, even if the App does otherwise. Default: false.'
                      disableWaitForJobs:
                        type: boolean
                        description: 'Wait for no Job, other than hooks. Default: false.'
                    description: 'With release: the hooks and waits of a rollback.'
                  uninstall:
                    type: object
                    properties:
                      disableHooks:
                        type: boolean
                        description: 'Default: false.'
                      keepHistory:
                        type: boolean
                        description: 'Keep the release''s records, with the last one marked as uninstalled. Default: false.'
                      timeout:
                        type: string
                        pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                        description: 'How long each hook is waited for. Default: the App''s timeout.'
                      deletionPropagation:
                        type: string
                        enum:
                        - background
                        - foreground
                        - orphan
                        description: 'What becomes of the objects that the deleted ones own, such as Pods. Default: `background`.'
                    description: 'With release: the hooks and records of an uninstall.'
                description: A chart's release name and values, or a chart from elsewhere.
              interval:
                type: string
                pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                description: 'How often a full reconcile runs that trusts no cache. Commits and drift do not wait for it. Default: `10m`.'
              retryInterval:
                type: string
                pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                description: 'The ceiling of the back-off after a failure. Default: `1m`.'
              timeout:
                type: string
                pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                description: 'The deadline of one reconcile. Default: `5m`.'
              mode:
                type: string
                enum:
                - sync
                - manual
                - observe
                description: "`manual` applies only when triggered by name; `observe` writes no managed object. Both report. Default: `sync`."
              selfHeal:
                type: boolean
                description: 'If false, drift is reported, and written only for a new revision or a trigger by name. Default: true.'
              suspend:
                type: boolean
                description: 'Do nothing for this App. Default: false.'
              restartOnConfigChange:
                type: boolean
                description: 'Roll a workload when a ConfigMap or Secret that it reads changes. Default: false.'
              fieldManagers:
                type: object
                properties:
                  mode:
                    type: string
                    enum:
                    - denylist
                    - allowlist
                    - report
                    description: 'Whose undeclared fields are stripped: hand tools'', every unknown client-side manager''s, or nobody''s. Default: `denylist`.'
                  allow:
                    type: array
                    items:
                      type: string
                    description: Managers that are never stripped. Wins over everything.
                  deny:
                    type: array
                    items:
                      type: string
                    description: Managers to strip besides the built-in hand tools.
                description: Whose fields are stripped when Git does not declare them.
              orphanFields:
                type: string
                enum:
                - report
                - prune
                description: 'What happens to fields that no manager owns and the server did not default. Default: `report`.'
              ignore:
                type: array
                items:
                  type: object
                  required:
                  - paths
                  properties:
                    target:
                      type: object
                      properties:
                        group:
                          type: string
                        version:
                          type: string
                        kind:
                          type: string
                        namespace:
                          type: string
                        name:
                          type: string
                        labelSelector:
                          type: string
                          description: As for kubectl's -l, over the labels in the manifest.
                        annotationSelector:
                          type: string
                        regex:
                          type: boolean
                          description: 'The group, version, kind, namespace and name are regular expressions, each for the whole value. Default: false.'
                      description: Selects objects. Each field is an exact value or a glob; one left out matches everything.
                    paths:
                      type: array
                      minItems: 1
                      items:
                        type: string
                      description: JSON pointers. A segment may also be `*`, or `[name=web]` to pick list items by key.
                description: Paths set at creation, and afterwards neither restored nor stripped.
              sharedLists:
                type: array
                items:
                  type: object
                  required:
                  - paths
                  properties:
                    target:
                      type: object
                      properties:
                        group:
                          type: string
                        version:
                          type: string
                        kind:
                          type: string
                        namespace:
                          type: string
                        name:
                          type: string
                        labelSelector:
                          type: string
                          description: As for kubectl's -l, over the labels in the manifest.
                        annotationSelector:
                          type: string
                        regex:
                          type: boolean
                          description: 'The group, version, kind, namespace and name are regular expressions, each for the whole value. Default: false.'
                      description: Selects objects. Each field is an exact value or a glob; one left out matches everything.
                    paths:
                      type: array
                      minItems: 1
                      items:
                        type: string
                      description: JSON pointers. A segment may also be `*`, or `[name=web]` to pick list items by key.
                description: Atomic lists and maps that Git and a controller both write.
              force:
                type: boolean
                description: 'Recreate an object whose immutable field changed. Default: false.'
              onError:
                type: string
                enum:
                - stop
                - continue
                description: "`stop` validates first and writes nothing if one object is invalid; `continue` applies the valid ones. Default: `stop`."
              skipDryRunOnMissingResource:
                type: boolean
                description: 'Wait for a custom resource''s CRD when its turn comes, instead of refusing the revision. Default: false.'
              prune:
                type: boolean
                description: 'Delete objects that left Git. Default: true.'
              pruneGuard:
                type: object
                properties:
                  maxPercent:
                    type: integer
                    minimum: 0
                    maximum: 100
                    description: 'A larger share of the App''s objects is held for approval... Default: 50.'
                  alwaysAllow:
                    type: integer
                    minimum: 0
                    description: "...unless it is at most this many. Default: 5."
                  protectedKinds:
                    type: array
                    items:
                      type: string
                    description: 'Kinds whose deletion always needs approval. Default: `Namespace, CustomResourceDefinition, PersistentVolume, PersistentVolumeClaim`.'
                  allowEmpty:
                    type: boolean
                    description: 'Let a build with no objects prune. Default: false.'
                description: Which deletions are held until someone approves them.
              deletionPolicy:
                type: string
                enum:
                - Orphan
                - Delete
                description: 'What happens to the objects when the App itself is removed. Default: `Orphan`.'
              dependsOn:
                type: array
                items:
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
                    readyExpr:
                      type: string
                      description: A CEL expression over `self` and `dep`. It decides in place of the usual check.
                    alsoReady:
                      type: boolean
                      description: 'The usual check must pass as well as readyExpr. Default: false.'
                description: Apps that must be ready before a new revision of this one is applied.
              wait:
                type: boolean
                description: 'Being ready needs every object to be healthy, and pruning comes after that. Default: false.'
              healthChecks:
                type: array
                items:
                  type: object
                  required:
                  - kind
                  - name
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                      pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                      maxLength: 63
                      description: 'Default: where the App''s objects go.'
                description: Objects, of this App or not, that must be healthy in the same way.
              healthCheckExprs:
                type: array
                items:
                  type: object
                  required:
                  - apiVersion
                  - current
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                      description: 'Default: every kind of the group that has no expressions of its own.'
                    current:
                      type: string
                    inProgress:
                      type: string
                    failed:
                      type: string
                  description: CEL expressions over an object of this kind.
                description: CEL expressions that read the health of a kind.
              autoRollback:
                type: boolean
                description: 'Return to the last healthy revision when a new one fails. Implies `wait`. Default: false.'
              windows:
                type: array
                items:
                  type: object
                  required:
                  - kind
                  - schedule
                  - duration
                  properties:
                    kind:
                      type: string
                      enum:
                      - allow
                      - deny
                    schedule:
                      type: string
                      description: When it opens, as in a crontab.
                    duration:
                      type: string
                      pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                    timeZone:
                      type: string
                      description: 'Default: `UTC`.'
                description: When new revisions may be applied. Drift is repaired at any time.
              serviceAccountName:
                type: string
                pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                maxLength: 253
                description: The ServiceAccount of the App's namespace to impersonate. A tenant's default is `default`.
              kubeConfig:
                type: object
                required:
                - secretRef
                properties:
                  secretRef:
                    type: object
                    required:
                    - name
                    properties:
                      name:
                        type: string
                        pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                        maxLength: 253
                      key:
                        type: string
                        description: 'Default: `value`, or else `value.yaml`.'
                  alwaysVerifyTls:
                    type: boolean
                    description: 'Disregard the kubeconfig''s insecure-skip-tls-verify. Default: false.'
                description: Another cluster to deploy to.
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
