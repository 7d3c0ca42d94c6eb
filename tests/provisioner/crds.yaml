# Minimal definitions, written from the upstream field definitions: what is required, enumerated or immutable
# there is so here, and the API server refuses a field that upstream does not have.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodeclaims.karpenter.sh}
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodeClaim, plural: nodeclaims}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [nodeClassRef, requirements]
              x-kubernetes-validations: [{rule: self == oldSelf, message: spec is immutable}]
              properties:
                expireAfter: {type: string, default: 720h, pattern: "^(([0-9]+(s|m|h))+|Never)$"}
                nodeClassRef:
                  type: object
                  required: [group, kind, name]
                  properties: {group: {type: string}, kind: {type: string}, name: {type: string}}
                requirements:
                  type: array
                  maxItems: 100
                  items:
                    type: object
                    required: [key, operator]
                    properties:
                      key: {type: string, maxLength: 316}
                      operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist, Gt, Lt]}
                      values: {type: array, items: {type: string, maxLength: 63}}
                resources:
                  type: object
                  properties:
                    requests: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                taints:
                  type: array
                  items:
                    type: object
                    required: [key, effect]
                    properties:
                      key: {type: string, minLength: 1}
                      value: {type: string}
                      effect: {type: string, enum: [NoSchedule, PreferNoSchedule, NoExecute]}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: provisioningrequests.autoscaling.x-k8s.io}
spec:
  group: autoscaling.x-k8s.io
  scope: Namespaced
  names: {kind: ProvisioningRequest, plural: provisioningrequests}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [provisioningClassName, podSets]
              x-kubernetes-validations: [{rule: self == oldSelf, message: spec is immutable}]
              properties:
                provisioningClassName: {type: string, maxLength: 253}
                parameters:
                  type: object
                  maxProperties: 100
                  additionalProperties: {type: string, maxLength: 255}
                podSets:
                  type: array
                  minItems: 1
                  maxItems: 32
                  items:
                    type: object
                    required: [podTemplateRef, count]
                    properties:
                      count: {type: integer, minimum: 1}
                      podTemplateRef: {type: object, properties: {name: {type: string, maxLength: 253}}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ec2nodeclasses.karpenter.k8s.aws}
spec:
  group: karpenter.k8s.aws
  scope: Cluster
  names: {kind: EC2NodeClass, plural: ec2nodeclasses}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
