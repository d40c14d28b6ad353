{{- define "gpurdma-agent.spec" }}
matchConstraints:
  resourceRules:
    - apiGroups: [gpurdma.io]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE, DELETE]
      resources: [gpurdmacapabilities, gpurdmacapabilities/status]
    # RBAC grants none of this. The policy still holds where another binding does.
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE, UPDATE, DELETE]
      resources: [nodes, nodes/status]
variables:
  # The API server puts this into a pod's token. Any other token has none.
  - name: node
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
  - name: after
    expression: "dyn(object != null ? object : oldObject).metadata"
  - name: before
    expression: "oldObject != null ? dyn(oldObject).metadata : dyn({})"
  - name: spec
    expression: "dyn(object != null ? object : oldObject).?spec.orValue({})"
  - name: oldSpec
    expression: "oldObject != null ? dyn(oldObject).?spec.orValue({}) : dyn({})"
validations:
  - expression: request.resource.group == 'gpurdma.io'
    message: an agent may not write a Node
    reason: Forbidden
  - expression: variables.node != '' && variables.after.?name.orValue('') == variables.node
    message: an agent may write only the report of the node that its pod runs on
    reason: Forbidden
  # A finalizer would hold up the uninstall, and a foreign owner would keep the report past its Node.
  - expression: variables.after.?finalizers.orValue([]).all(name, name in variables.before.?finalizers.orValue([]))
    message: an agent may not add a finalizer
    reason: Forbidden
  - expression: >-
      variables.after.?ownerReferences.orValue([]).all(owner,
        owner in variables.before.?ownerReferences.orValue([]) ||
        (owner.apiVersion == 'v1' && owner.kind == 'Node' && owner.name == variables.node))
    message: an agent may give its report no owner but its Node
    reason: Forbidden
  # The spec is what others ask of the agent, and what checks hold against its node. That of an earlier Node is void.
  - expression: >-
      variables.spec.all(field, variables.spec[?field] == variables.oldSpec[?field]) &&
      (variables.oldSpec.all(field, field in variables.spec) ||
        variables.after.?ownerReferences != variables.before.?ownerReferences)
    message: an agent may not write its report's spec, but for emptying it when it gives the report to a new Node
    reason: Forbidden
{{- end }}
{{ include "gpurdma.policy" (dict "root" . "name" "gpurdma-agent" "component" "agent") }}
