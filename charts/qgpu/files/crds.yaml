apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpus.qgpu.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: qgpu.io
  scope: Cluster
  names: {kind: GPU, listKind: GPUList, plural: gpus, singular: gpu, categories: [qgpu]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.nodeName}
        - {name: Index, type: integer, jsonPath: .spec.index}
        - {name: Model, type: string, jsonPath: .spec.model}
        - {name: Core, type: string, jsonPath: .status.summary.core}
        - {name: Memory-MiB, type: string, jsonPath: .status.summary.memory}
        - {name: Pods, type: integer, jsonPath: .status.summary.pods}
        - {name: Health, type: string, jsonPath: '.status.conditions[?(@.type=="Healthy")].reason'}
        - {name: Cordoned, type: boolean, jsonPath: .spec.unschedulable}
        - {name: UUID, type: string, jsonPath: .spec.uuid, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: One card, and who holds it. The device plugin creates it; only spec.unschedulable is yours to edit.
          type: object
          required: [spec]
          properties:
            spec:
              description: The card as its node's device plugin finds it.
              type: object
              required: [nodeName, index, uuid, model, memoryMiB]
              properties:
                nodeName:
                  description: The node that the card is in.
                  type: string
                  minLength: 1
                  maxLength: 253
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: "a card cannot change nodes; the plugin there creates its own object"}
                index:
                  description: The card's number in nvidia-smi. It can change when the node reboots.
                  type: integer
                  minimum: 0
                uuid:
                  description: The card's lasting identity.
                  type: string
                  maxLength: 96
                  pattern: ^[A-Za-z0-9-]+$
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: "a card's UUID cannot change; another card gets another object"}
                model:
                  description: The product name that the driver reports.
                  type: string
                  maxLength: 96
                memoryMiB:
                  description: Memory that can be handed out, which is the total less the driver's reserve.
                  type: integer
                  minimum: 0
                  maximum: 1073741824
                core:
                  description: What the core of its shares may add up to. It is over 100 where core is overcommitted.
                  type: integer
                  minimum: 100
                  maximum: 1000
                  default: 100
                unschedulable:
                  description: Set to true to cordon the card. Its pods stay, and it takes no new ones.
                  type: boolean
                  default: false
                topology:
                  description: How the card is connected.
                  type: object
                  properties:
                    numaNode:
                      description: The nearest NUMA node, where the driver knows it.
                      type: integer
                    links:
                      description: The best connection to each other card in the node.
                      type: array
                      maxItems: 64
                      items:
                        type: object
                        required: [uuid, type]
                        properties:
                          uuid: {description: The other card., type: string}
                          type:
                            description: What the two cards share.
                            type: string
                            enum: [NVLink, PCIeSwitch, NUMANode, System]
            status:
              description: The card's health and its holders. Edits are undone.
              type: object
              properties:
                allocated:
                  description: What pods are charged on this card. Init containers that run in turn are not summed.
                  type: object
                  properties:
                    core: {description: Percent of the card's compute., type: integer}
                    memoryMiB: {description: Memory in MiB., type: integer}
                allocations:
                  description: Each container that holds a part of this card.
                  type: array
                  items:
                    type: object
                    properties:
                      namespace: {description: The pod's namespace., type: string}
                      pod: {description: The pod's name., type: string}
                      container: {description: The container's name., type: string}
                      core: {description: Percent of the card's compute., type: integer}
                      memoryMiB: {description: Memory in MiB., type: integer}
                summary:
                  description: The columns of kubectl get.
                  type: object
                  properties:
                    core: {description: Used of total., type: string}
                    memory: {description: "Used of total, in MiB.", type: string}
                    pods: {description: How many pods hold a part of the card., type: integer}
                conditions:
                  description: >-
                    Healthy, from the device plugin. Its reason is Healthy, FatalXid, Lost, Vanished,
                    NoDriver, MIGEnabled or NoMemoryFigure.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {description: Which condition this is., type: string}
                      status: {description: Whether it holds., type: string, enum: ["True", "False", Unknown]}
                      reason: {description: The cause in one word., type: string}
                      message: {description: The cause and the fix., type: string}
                      observedGeneration: {description: The generation that it describes., type: integer}
                      lastTransitionTime: {description: When its status last changed., type: string, format: date-time}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: schedulingpolicies.qgpu.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: qgpu.io
  scope: Cluster
  names:
    kind: SchedulingPolicy
    listKind: SchedulingPolicyList
    plural: schedulingpolicies
    singular: schedulingpolicy
    categories: [qgpu]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Node-Policy, type: string, jsonPath: .spec.nodePolicy}
        - {name: Card-Policy, type: string, jsonPath: .spec.cardPolicy}
        - {name: Memory-Weight, type: integer, jsonPath: .spec.weights.memory}
        - {name: Core-Weight, type: integer, jsonPath: .spec.weights.core}
        - {name: Active, type: string, jsonPath: '.status.conditions[?(@.type=="Active")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            How new pods are placed. For each field a pod's annotation wins, then the first policy by name
            that selects its namespace, then the policy named default.
          type: object
          x-kubernetes-validations:
            - rule: self.metadata.name != 'default' || !has(self.spec) || !has(self.spec.namespaceSelector)
              message: the default policy applies to every namespace; remove its namespaceSelector or rename it
          properties:
            spec:
              description: The policy. A field that is left out comes from the next policy that applies.
              type: object
              properties:
                nodePolicy:
                  description: binpack prefers the fuller node, spread the emptier, and adaptive what suits the requests seen so far.
                  type: string
                  enum: [binpack, spread, adaptive]
                cardPolicy:
                  description: The same for the cards of that node.
                  type: string
                  enum: [binpack, spread, adaptive]
                weights:
                  description: Fullness is the weighted mean of the memory and core ratios.
                  type: object
                  x-kubernetes-validations:
                    - {rule: self.memory + self.core > 0, message: give memory or core a weight above 0}
                  properties:
                    memory: {description: The memory ratio's weight., type: integer, minimum: 0, maximum: 100, default: 80}
                    core: {description: The core ratio's weight., type: integer, minimum: 0, maximum: 100, default: 20}
                namespaceSelector:
                  description: The namespaces that it applies to, by label. An empty selector takes them all.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      description: Labels that must all be there.
                      type: object
                      additionalProperties: {type: string}
                    matchExpressions:
                      description: Requirements that must all be met.
                      type: array
                      maxItems: 64
                      items:
                        type: object
                        required: [key, operator]
                        x-kubernetes-validations:
                          - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            message: give values with In and NotIn, and none with Exists and DoesNotExist
                        properties:
                          key: {description: The label., type: string}
                          operator: {description: The test., type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {description: For In and NotIn., type: array, items: {type: string}}
            status:
              description: Written by the operator.
              type: object
              properties:
                conditions:
                  description: Active is true once new pods are placed by the generation that it names.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {description: Which condition this is., type: string}
                      status: {description: Whether it holds., type: string, enum: ["True", "False", Unknown]}
                      reason: {description: The cause in one word., type: string}
                      message: {description: The cause and the fix., type: string}
                      observedGeneration: {description: The generation that it describes., type: integer}
                      lastTransitionTime: {description: When its status last changed., type: string, format: date-time}
