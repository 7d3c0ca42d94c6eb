# All that the executor may do unless a team adopts workloads. The chart grants these rules, and the tests run with no others.

# Everywhere: it only reads. Other people's pods and claims take room on the nodes too.
cluster:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims]
    verbs: [list, watch]
  # Versions for the fence audit.
  - apiGroups: [nvidia.com]
    resources: [clusterpolicies]
    verbs: [list, watch]
  - apiGroups: [gpu-fractioning.kai.scheduler]
    resources: [gpufractioningconfigs]
    verbs: [list, watch]

# In each team's namespace.
namespace:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # For `fabctl exec`, `forward`, `files` and `top`. A WebSocket asks to get, and since 1.35 to create too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # A pod owns these, so Kubernetes removes them with it.
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create]
  # For preflight.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  # For the doctor. The chart puts `kubernetes.storage_secret` in the place of that name.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [fabric-storage]
    verbs: [get]
