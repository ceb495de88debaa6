# All the rights that the Kubernetes provider needs. An administrator grants them in one namespace:
#   kubectl --namespace NAMESPACE apply --filename role.yaml
#   kubectl --namespace NAMESPACE create rolebinding orchestrator --role orchestrator --user USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: orchestrator
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods, pods/log, events]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create]
