# All that the Kubernetes backend needs, in the namespace where steps run:
#   kubectl apply --namespace NAME --filename docker/kubernetes-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: job-controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: job-controller
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Only events say why a pod is not created or cannot mount a volume.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Only for steps with secrets. Kubernetes removes each Secret with its Job.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # Only with the setting user_secret. Put its value here.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [job-controller-user-secret]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: job-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: job-controller
subjects:
  - kind: ServiceAccount
    name: job-controller
