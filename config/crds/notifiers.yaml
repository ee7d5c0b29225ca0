# Generated from gitopsd/core/spec by `make crds`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: notifiers.gitopsd.dev
spec:
  group: gitopsd.dev
  scope: Namespaced
  names:
    kind: Notifier
    plural: notifiers
    shortNames:
    - gnotifier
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
    - name: Type
      type: string
      jsonPath: ".spec.type"
    - name: Age
      type: date
      jsonPath: ".metadata.creationTimestamp"
    - name: Message
      type: string
      jsonPath: ".status.conditions[?(@.type==\"Ready\")].message"
    schema:
      openAPIV3Schema:
        type: object
        description: Where to tell of what happens to Apps.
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
            required:
            - type
            properties:
              type:
                type: string
                enum:
                - webhook
                - apprise
                - alertmanager
                - github
                - gitlab
                - gitea
                - generic
                - generic-hmac
                - githubdispatch
                - grafana
                - opsgenie
                - pagerduty
                - discord
                - googlechat
                - lark
                - matrix
                - msteams
                - rocket
                - slack
                - telegram
                - webex
                - zulip
                description: What kind of receiver is at the address.
              address:
                type: string
                description: Where to send. One that holds a credential belongs in the Secret.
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
                description: With the key address, the key token, or both. Its address wins.
              events:
                type: array
                minItems: 1
                items:
                  type: string
                  enum:
                  - failed
                  - recovered
                  - synced
                  - deployed
                  - drift
                  - fight
                  - pruneHeld
                description: 'Default: all; for Alertmanager, only what lasts.'
              apps:
                type: array
                minItems: 1
                items:
                  type: string
                description: 'Globs for NAME or NAMESPACE/NAME. Default: `*`.'
              eventMetadata:
                type: object
                additionalProperties:
                  type: string
                description: Sent along with everything.
              eventSources:
                type: array
                minItems: 1
                items:
                  type: object
                  required:
                  - kind
                  - name
                  properties:
                    kind:
                      type: string
                      description: One of Flux's kinds.
                    name:
                      type: string
                      description: A name, or * for any.
                    namespace:
                      type: string
                      pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                      maxLength: 63
                      description: Defaults to the Notifier's namespace.
                    matchLabels:
                      type: object
                      additionalProperties:
                        type: string
                description: Sends the Events of these resources of Flux's, as Flux does, in place of the `events` of `apps`.
              eventSeverity:
                type: string
                enum:
                - info
                - error
                description: 'With error, only failures are sent. Default: `info`.'
              inclusionList:
                type: array
                items:
                  type: string
                description: Regular expressions. If there are any, a message is sent only if one is found in it.
              exclusionList:
                type: array
                items:
                  type: string
                description: Regular expressions. A message in which one is found is not sent.
              suspend:
                type: boolean
                description: 'Nothing is sent. Default: false.'
              channel:
                type: string
                description: A chat's channel or room, or PagerDuty's routing key.
              username:
                type: string
                description: The name that a chat shows as the sender.
              commitStatusExpr:
                type: string
                description: CEL that gives a commit status its name. It can read `event`, and the commitStatusVariables.
              commitStatusVariables:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: What the commitStatusExpr can read besides `event`, by name.
              timeout:
                type: string
                pattern: "^([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"
                description: 'For each request. Default: `10s`.'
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
              proxy:
                type: string
                description: A proxy's URL. One that holds a credential belongs in the Secret of proxySecretRef, which wins.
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
                description: With the key address, and perhaps username and password.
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
