# The operator and its kube-scheduler share a pod, and so one account.
apiVersion: v1
kind: ServiceAccount
metadata: {name: qgpu-operator, namespace: "${NAMESPACE}"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: qgpu-operator}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/binding, events], verbs: [create]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [qgpu.io], resources: [gpus], verbs: [list, watch]}
  - {apiGroups: [qgpu.io], resources: [schedulingpolicies], verbs: [list, watch, create]}
  - {apiGroups: [qgpu.io], resources: [schedulingpolicies], resourceNames: [default], verbs: [patch]}
  - {apiGroups: [qgpu.io], resources: [gpus/status, schedulingpolicies/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: qgpu-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: qgpu-operator}
subjects: [{kind: ServiceAccount, name: qgpu-operator, namespace: "${NAMESPACE}"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: qgpu-kube-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects: [{kind: ServiceAccount, name: qgpu-operator, namespace: "${NAMESPACE}"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: qgpu-volume-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects: [{kind: ServiceAccount, name: qgpu-operator, namespace: "${NAMESPACE}"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: qgpu-operator, namespace: "${NAMESPACE}"}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [qgpu-scheduler], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [qgpu-webhook-tls], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: qgpu-operator, namespace: "${NAMESPACE}"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: qgpu-operator}
subjects: [{kind: ServiceAccount, name: qgpu-operator, namespace: "${NAMESPACE}"}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: qgpu-device-plugin, namespace: "${NAMESPACE}"}
---
# An admission policy narrows these writes to the plugin's own node and cards.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: qgpu-device-plugin}
rules:
  - {apiGroups: [""], resources: [pods, nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [qgpu.io], resources: [gpus], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [qgpu.io], resources: [gpus/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: qgpu-device-plugin}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: qgpu-device-plugin}
subjects: [{kind: ServiceAccount, name: qgpu-device-plugin, namespace: "${NAMESPACE}"}]
---
# For people: what `qgpu status` reads. Nothing is bound to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: qgpu-viewer}
rules:
  - {apiGroups: [""], resources: [pods, nodes], verbs: [get, list, watch]}
  - {apiGroups: [qgpu.io], resources: [gpus, schedulingpolicies], verbs: [get, list, watch]}
