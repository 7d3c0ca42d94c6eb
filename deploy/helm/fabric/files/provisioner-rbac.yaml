# What the provisioner may do, by provider. `namespace` rules are granted in cloud.provisioning_request.namespace.
karpenter:
  cluster:
    - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, watch, create, delete]}
    # Karpenter says why it could not launch a claim only in an Event.
    - {apiGroups: [""], resources: [events], verbs: [list]}
    # For the disk that a machine gets, and for why none is launched. The chart adds other kinds that `config` names.
    - {apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses], verbs: [get]}
provisioning_request:
  cluster:
    # The autoscaler says that a node group could not grow only in an Event.
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
    # To mark a new node as a machine, shield it from scale-down, and cordon it when it is given back.
    - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  namespace:
    - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list, watch, create, delete]}
    - {apiGroups: [""], resources: [podtemplates], verbs: [list, watch, create, delete]}
