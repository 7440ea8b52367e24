# What the router may do in the engines' namespace. See docs/discovery.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: perigee
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: perigee
rules:
  # For --k8s-service-discovery-type service-name: [services, endpoints].
  - apiGroups: [""]
    resources: [pods]
    # With `patch` too, /sleep and /wake_up tell the other replicas at once.
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: perigee
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: perigee
subjects:
  - kind: ServiceAccount
    name: perigee
