# As many parts as can be on together.
image: {repository: registry.example.com/landfall, tag: "1"}
imagePullSecrets: [registry]
commonLabels: {team: platform}
orgAllowlist: github.com/acme/*,gitlab.com/acme/*,gitea.com/acme/*
githubApp: {id: 12345678, installationId: 87654321, slug: acme-landfall, key: not-a-key, secret: not-a-secret}
gitlab: {user: acme-bot, token: not-a-token, secret: not-a-secret}
gitea: {user: acme-bot, token: not-a-token, secret: not-a-secret, baseUrl: "https://gitea.com"}
database: {secretName: postgres-app, secretKey: uri}
encryption: {secretName: landfall-keys}
basicAuth: {username: admin, password: not-a-password}
apiSecretName: api
tlsSecretName: tls
customPem: authorities
defaultTFVersion: 1.9.8
hidePrevPlanComments: true
config: "automerge: true"
repoConfig: |
  metrics:
    prometheus:
      endpoint: /metrics
gitconfig: "[core]"
netrcSecretName: netrc
aws: {config: "[default]"}
googleServiceAccountSecrets: [{name: google, secretName: google}]
environment: {ATLANTIS_LOG_LEVEL: debug, ATLANTIS_DATA_DIR: /atlantis-data, TF_VAR_size: 10000000}
environmentSecrets: [{name: TF_VAR_password, secretKeyRef: {name: app, key: password}}]
environmentRaw: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
loadEnvFromSecrets: [cloud]
loadEnvFromConfigMaps: [region]
extraArgs: [--parallel-apply]
extraVolumes: [{name: policies, configMap: {name: policies}}, {name: tmp, emptyDir: {medium: Memory}}]
extraVolumeMounts: [{name: policies, mountPath: /policies}, {name: tmp, mountPath: /tmp}]
tolerations: [{key: infrastructure, operator: Exists}]
serviceAccount:
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/landfall"}
ingress:
  host: landfall.example.com
  path: /*
  tls: [{secretName: tls, hosts: [landfall.example.com]}]
webhook_ingress: {enabled: true, host: hooks.example.com}
route:
  main: {enabled: true, parentRefs: [{name: gateway}], hostnames: [landfall.example.com]}
networkPolicy:
  from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}}]
  egress: [{ports: [{port: 443}, {port: 5432}, {port: 53, protocol: UDP}]}]
  runEgress: [{ports: [{port: 443}, {port: 53, protocol: UDP}]}]
servicemonitor: {enabled: true}
podMonitor: {enabled: true}
autoscaling: {enabled: true, prometheusUrl: "http://prometheus.monitoring:9090"}
executor:
  type: kubernetes
  templates:
    production:
      serviceAccount: {create: false, name: production}
      nodeSelector: {pool: production}
extraManifests:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}-extra"}}
