# All that preflight may do: in each team's namespace, read the logins to the team's images and repositories.
namespace:
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get]}
  # The chart adds `teamNamespaces.pullSecrets`.
  - {apiGroups: [""], resources: [secrets], resourceNames: [fabric-git], verbs: [get]}
