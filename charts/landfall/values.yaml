# Values that Atlantis's chart also has keep their names and shapes. docs/operating.md lists the differences.

nameOverride: ""
fullnameOverride: ""
commonLabels: {}
# For every object.
extraAnnotations: {}
# For the chart's own Secret.
secret:
  annotations: {}

image:
  # Required. Build it from deploy/Dockerfile.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# Names of Secrets.
imagePullSecrets: []

## What it serves

# Required, such as github.com/acme/*.
orgAllowlist: ""
# The address in links. Default: that of the Ingress or the route.
atlantisUrl: ""
# user, token, secret, hostname, org
github: {}
# id, key, secret, slug, installationId
githubApp: {}
# user, token, secret, hostname
gitlab: {}
# user, token, secret, baseUrl
gitea: {}
# An existing Secret in place of the tokens, keys and secrets above. Its keys: github_token, github_secret, key.pem,
# gitlab_token, gitlab_secret, gitea_token, gitea_secret.
vcsSecretName: ""

## Where it keeps things

# Postgres. Without it there is one replica, on SQLite.
database:
  url: ""
  # An existing Secret that holds the URL, and the key within it.
  secretName: ""
  secretKey: url
  # For the upgrade from SQLite: true runs one replica on SQLite's volume, which copies its data. false leaves that behind.
  takeOver:
# Encrypts stored plans, and is required with Postgres: `openssl rand -hex 32`. docs/operating.md says how to rotate it.
encryption:
  key: ""
  secretName: ""
  secretKey: key
# Default: 2 with Postgres, and otherwise 1.
replicaCount:
atlantisDataDirectory: /atlantis-data
# The volume for SQLite. With Postgres the data directory is an emptyDir.
volumeClaim:
  enabled: true
  existingClaim: ""
  dataStorage: 20Gi
  storageClassName: ""
  volumeAttributesClassName: ""
  accessModes: [ReadWriteOnce]
# The size above which caches are removed. Default: 60% of a dataStorage that is given in Gi, and otherwise 20GB.
diskBudget: ""

## Settings. Every other flag can be given in `environment`, `extraArgs` or `config`.

# The text of repos.yaml.
repoConfig: ""
# The text of the --config file.
config: ""
logLevel: ""
defaultTFVersion: ""
defaultTFDistribution: ""
allowForkPRs: false
allowDraftPRs: false
hidePrevPlanComments: false
hideUnchangedPlanComments: false
disableApply: false
disableApplyAll: false
disableRepoLocking: false
enableDiffMarkdownFormat: false
basicAuth:
  username: ""
  password: ""
# An existing Secret with the keys username and password.
basicAuthSecretName: ""
# secret
api: {}
# An existing Secret with the key apisecret.
apiSecretName: ""
# A kubernetes.io/tls Secret. The server then speaks HTTPS only.
tlsSecretName: ""
extraArgs: []
command: []

## The server's pods. Runs see their variables and files, unless runs have pods of their own.

environment: {}
# Each has a name and a secretKeyRef.
environmentSecrets: []
environmentRaw: []
loadEnvFromSecrets: []
loadEnvFromConfigMaps: []
# The text of ~/.gitconfig and ~/.netrc, or existing Secrets with the keys gitconfig and netrc.
gitconfig: ""
gitconfigSecretName: ""
netrc: ""
netrcSecretName: ""
# If false, ~/.gitconfig is a copy that can be written.
gitconfigReadOnly: true
# credentials, config, directory. AWS_SHARED_CREDENTIALS_FILE and AWS_CONFIG_FILE point into a directory that is given.
aws: {}
awsSecretName: ""
# Each has a name and a secretName, and appears at /var/secrets/NAME.
googleServiceAccountSecrets: []
# By name, the base64 of what appears at /etc/NAME/service-account.json.
serviceAccountSecrets: {}
# A Secret whose ca-certificates.crt replaces the image's authorities.
customPem: ""
extraVolumes: []
extraVolumeMounts: []
# Folders to put first in PATH, joined by colons. They replace what a derived image has added to it.
extraPath: ""
initContainers: []
# A script that runs before the server, in a container of its own, and puts programs in $INIT_SHARED_DIR.
initConfig:
  enabled: false
  # It starts with a #! line.
  script: ""
  image: alpine:latest
  imagePullPolicy: IfNotPresent
  # It is put on PATH, also when extraVolumeMounts fill it.
  sharedDir: /plugins
  sharedDirReadOnly: true
  sizeLimit: 300Mi
  workDir: /tmp
  containerSecurityContext: {}
extraContainers: []
# The memory limit also sets how many runs go at once.
resources:
  requests:
    cpu: 500m
    memory: 1Gi
nodeSelector: {}
tolerations: []
affinity: {}
# Default: replicas prefer different nodes.
topologySpreadConstraints: []
hostAliases: []
hostNetwork: false
dnsPolicy: ""
dnsConfig: {}
podTemplate:
  annotations: {}
  labels: {}
# These go to the Deployment. The name is that of Atlantis's chart.
statefulSet:
  annotations: {}
  labels: {}
  priorityClassName: ""
  shareProcessNamespace: false
  securityContext:
    # Left out if any container has runAsUser: 0.
    runAsNonRoot: true
    runAsUser: 100
    runAsGroup: 1000
    fsGroup: 1000
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile:
      type: RuntimeDefault
containerSecurityContext:
  allowPrivilegeEscalation: false
  # If true, /home/atlantis is a copy of the image's, made as each pod starts.
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
# A pod that is told to stop finishes its applies first, and is killed after this long.
terminationGracePeriodSeconds: 7200
# Default: wait five seconds before stopping, while load balancers let go.
lifecycle: {}
livenessProbe:
  enabled: true
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  enabled: true
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 2
serviceAccount:
  create: true
  mount: true
  # Default: what Atlantis's chart would name it, or the release's name if that has "landfall" in it.
  name: ""
  # For a cloud identity, such as eks.amazonaws.com/role-arn.
  annotations: {}
# Lets that account read and write every Secret in the namespace, for Terraform's kubernetes backend.
enableKubernetesBackend: false

## Runs as Jobs

executor:
  # local or kubernetes.
  type: local
  # How many pods one replica looks after at a time.
  podsPerReplica: 32
  # Where pods reach the server. Default: its Service, or FULLNAME-direct if that leads to a sidecar.
  serverUrl: ""
  # Each entry becomes a PodTemplate and a ServiceAccount named FULLNAME-KEY, which `pod_templates` in repos.yaml can
  # name. `plan` and `apply` serve the other repositories. An entry takes these keys, shaped as above: serviceAccount,
  # podTemplate, image, resources, environment, environmentSecrets, environmentRaw, loadEnvFromSecrets,
  # loadEnvFromConfigMaps, extraVolumes, extraVolumeMounts, initContainers, nodeSelector, tolerations, affinity,
  # hostAliases, dnsPolicy, dnsConfig, runtimeClassName and priorityClassName.
  templates:
    plan:
      resources:
        requests:
          cpu: 500m
          memory: 1Gi
    apply:
      resources:
        requests:
          cpu: 500m
          memory: 1Gi

## Reaching it

# The server's port. Default: service.targetPort, or 4141.
containerPort: 0
service:
  type: ClusterIP
  annotations: {}
  port: 80
  portName: atlantis
  # Where the Service sends, by number or name. For a proxy in extraContainers, give its port, and set containerPort.
  # Default: 4141 in a pod with a sidecar, and otherwise the server's port.
  targetPort:
  nodePort:
  extraPorts: []
  loadBalancerIP: ""
  loadBalancerSourceRanges: []
  externalTrafficPolicy: ""
  internalTrafficPolicy: ""
  sessionAffinity: ""
  sessionAffinityConfig: {}
ingress:
  # Default: on if it has a host, paths or annotations.
  enabled:
  ingressClassName: ""
  labels: {}
  annotations: {}
  host: ""
  path: /
  # Default: Prefix, or ImplementationSpecific for a path with a *.
  pathType: ""
  # In place of path. Each has a path, a service and a port.
  paths: []
  # In place of host and path. Each has a host, a list of paths, and perhaps a service.
  hosts: []
  tls: []
# A second Ingress, so that only the webhook need be public. It takes the same keys.
webhook_ingress:
  enabled: false
  path: /events
# Gateway API routes, by name.
route:
  main:
    enabled: false
    annotations: {}
    labels: {}
    parentRefs: []
    hostnames: []
    matches: []
    filters: []
    additionalRules: []
    httpsRedirect: false
networkPolicy:
  enabled: true
  # Who may reach the server's port and the Service's, besides the pods of runs. Default: anybody. Other ports are closed.
  from: []
  # Egress rules for the server. Default: no limit.
  egress: []
  # Egress rules for the pods of runs, which can always reach the server. Default: no limit. Remember DNS.
  runEgress: []

## Staying up

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
# All three of the following need `metrics.prometheus.endpoint` in repoConfig.
servicemonitor:
  enabled: false
  interval: 30s
  path: /metrics
  additionalLabels: {}
  metricRelabelings: []
  # Needed for tlsSecretName.
  tlsConfig: {}
  # Accepted with no effect: the monitor signs in whenever basic authentication is on.
  auth: {}
# For Google Cloud's managed Prometheus.
podMonitor:
  enabled: false
  interval: 30s
  metricRelabeling: []
autoscaling:
  enabled: false
  # keda, or hpa for a cluster whose adapter serves the external metric that externalMetric names.
  kind: keda
  minReplicas: 2
  maxReplicas: 10
  # Runs, waiting or in progress, for each replica.
  runsPerReplica: 4
  # For keda.
  prometheusUrl: ""
  # For hpa.
  externalMetric: landfall_runs

extraManifests: []
extraSecretManifests: []

## Older names in Atlantis's chart, for orgAllowlist and for the two keys of volumeClaim

orgWhitelist: ""
dataStorage: ""
storageClassName: ""
