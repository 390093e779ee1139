{{- define "landfall.systemPath" -}}
/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
{{- end }}

{{/* The server's variables, as JSON: for each name, a `value` or a `valueFrom`. */}}
{{- define "landfall.settings" -}}
{{- $v := .Values }}
{{- $name := include "landfall.fullname" . }}
{{- $isApp := values $v.githubApp | compact | empty | not }}
{{- $plain := dict
  "PORT" (include "landfall.port" .) "ATLANTIS_URL" (include "landfall.url" .) "DATA_DIR" $v.atlantisDataDirectory
  "REPO_ALLOWLIST" (include "landfall.allowlist" .) "LOG_LEVEL" $v.logLevel "DISK_BUDGET" $v.diskBudget
  "DEFAULT_TF_VERSION" $v.defaultTFVersion "DEFAULT_TF_DISTRIBUTION" $v.defaultTFDistribution
  "ALLOW_FORK_PRS" $v.allowForkPRs "ALLOW_DRAFT_PRS" $v.allowDraftPRs
  "HIDE_PREV_PLAN_COMMENTS" $v.hidePrevPlanComments "HIDE_UNCHANGED_PLAN_COMMENTS" $v.hideUnchangedPlanComments
  "DISABLE_APPLY" $v.disableApply "DISABLE_APPLY_ALL" $v.disableApplyAll "DISABLE_REPO_LOCKING" $v.disableRepoLocking
  "ENABLE_DIFF_MARKDOWN_FORMAT" $v.enableDiffMarkdownFormat "WEB_BASIC_AUTH" (include "landfall.hasBasicAuth" .)
  "GH_USER" $v.github.user "GH_HOSTNAME" $v.github.hostname "GH_ORG" $v.github.org
  "GH_APP_ID" $v.githubApp.id "GH_APP_SLUG" $v.githubApp.slug "GH_APP_INSTALLATION_ID" $v.githubApp.installationId
  "WRITE_GIT_CREDS" $isApp
  "GITLAB_USER" $v.gitlab.user "GITLAB_HOSTNAME" $v.gitlab.hostname "GITEA_USER" $v.gitea.user "GITEA_BASE_URL" $v.gitea.baseUrl
  "REPO_CONFIG" (and $v.repoConfig "/etc/atlantis/repos.yaml") "CONFIG" (and $v.config "/etc/atlantis/atlantis.yaml")
  "SSL_CERT_FILE" (and $v.tlsSecretName "/etc/tls/tls.crt") "SSL_KEY_FILE" (and $v.tlsSecretName "/etc/tls/tls.key") }}
{{- $size := include "landfall.dataStorage" . }}
{{- if and (include "landfall.isAlone" .) (not $v.diskBudget) (regexMatch "^[0-9]+Gi$" $size) }}
{{- $_ := set $plain "DISK_BUDGET" (printf "%dMiB" (mul (trimSuffix "Gi" $size) 614)) }}
{{- end }}
{{- if include "landfall.hasPods" . }}
{{- $service := dict "root" . "suffix" (and (include "landfall.hasDirectService" .) "direct") }}
{{- $_ := merge $plain (dict
  "EXECUTOR" "kubernetes" "PARALLEL_POOL_SIZE" $v.executor.podsPerReplica
  "POD_SERVER_URL" ($v.executor.serverUrl | default (include "landfall.serviceUrl" $service))
  "PLAN_POD_TEMPLATE" (printf "%s-plan" $name) "APPLY_POD_TEMPLATE" (printf "%s-apply" $name)) }}
{{- end }}

{{- /* Each is: whether it is wanted, an existing Secret, the key in that, and the key in the chart's own if it differs. */}}
{{- $secret := dict
  "GH_TOKEN" (list $v.github.user $v.vcsSecretName "github_token")
  "GH_APP_KEY" (list $isApp $v.vcsSecretName "key.pem")
  "GH_WEBHOOK_SECRET" (list (or $v.github.user $isApp) $v.vcsSecretName "github_secret")
  "GITLAB_TOKEN" (list $v.gitlab.user $v.vcsSecretName "gitlab_token")
  "GITLAB_WEBHOOK_SECRET" (list $v.gitlab.user $v.vcsSecretName "gitlab_secret")
  "GITEA_TOKEN" (list $v.gitea.user $v.vcsSecretName "gitea_token")
  "GITEA_WEBHOOK_SECRET" (list $v.gitea.user $v.vcsSecretName "gitea_secret")
  "WEB_USERNAME" (list (include "landfall.hasBasicAuth" .) $v.basicAuthSecretName "username")
  "WEB_PASSWORD" (list (include "landfall.hasBasicAuth" .) $v.basicAuthSecretName "password")
  "API_SECRET" (list true $v.apiSecretName "apisecret")
  "DATABASE_URL" (list true $v.database.secretName $v.database.secretKey "database_url")
  "ENCRYPTION_KEY" (list true $v.encryption.secretName $v.encryption.secretKey "encryption_key") }}

{{- $env := dict }}
{{- range $flag, $value := $plain }}
{{- if $value }}{{ $_ := set $env (print "ATLANTIS_" $flag) (dict "value" (include "landfall.text" $value)) }}{{ end }}
{{- end }}
{{- with $v.aws.directory }}
{{- $_ := set $env "AWS_SHARED_CREDENTIALS_FILE" (dict "value" (print . "/credentials")) }}
{{- $_ := set $env "AWS_CONFIG_FILE" (dict "value" (print . "/config")) }}
{{- end }}
{{- $shared := $v.initConfig.sharedDir }}
{{- if $v.initConfig.enabled }}{{ $_ := set $env "INIT_SHARED_DIR" (dict "value" $shared) }}{{ end }}
{{- /* Unless there is something to add, the image's own PATH holds. */}}
{{- $isShared := $v.initConfig.enabled }}
{{- range $v.extraVolumeMounts }}{{ $isShared = or $isShared (has (clean $shared) (list (clean .mountPath) (dir .mountPath))) }}{{ end }}
{{- if or $v.extraPath $isShared }}
{{- $_ := set $env "PATH" (dict "value" (list $v.extraPath $shared (include "landfall.systemPath" .) | compact | join ":")) }}
{{- end }}
{{- $own := include "landfall.secrets" . | fromJson }}
{{- range $flag, $source := $secret }}
{{- $existing := index $source 1 }}
{{- if and (first $source) (or $existing (hasKey $own (last $source))) }}
{{- $ref := empty $existing | ternary (dict "name" $name "key" (last $source)) (dict "name" $existing "key" (index $source 2)) }}
{{- $_ := set $env (print "ATLANTIS_" $flag) (dict "valueFrom" (dict "secretKeyRef" $ref)) }}
{{- end }}
{{- end }}
{{- toJson $env }}
{{- end }}

{{/* The server's files, as JSON: "volumes", "mounts", and "inits" for the containers that make some. */}}
{{- define "landfall.files" -}}
{{- $v := .Values }}
{{- $name := include "landfall.fullname" . }}
{{- $data := dict "persistentVolumeClaim" (dict "claimName" ($v.volumeClaim.existingClaim | default (printf "%s-data" $name))) }}
{{- if not (and (include "landfall.isAlone" .) (include "landfall.hasVolume" .)) }}{{ $data = dict "emptyDir" dict }}{{ end }}
{{- $volumes := list (set $data "name" "atlantis-data") }}
{{- $mounts := list (dict "name" "atlantis-data" "mountPath" $v.atlantisDataDirectory) }}
{{- if $v.repoConfig }}
{{- $volumes = append $volumes (dict "name" "repo-config" "configMap" (dict "name" $name)) }}
{{- $mounts = append $mounts (dict "name" "repo-config" "mountPath" "/etc/atlantis/repos.yaml" "subPath" "repos.yaml" "readOnly" true) }}
{{- end }}
{{- $texts := include "landfall.texts" . | fromJson }}
{{- if omit $texts "repos.yaml" }}
{{- $volumes = append $volumes (dict "name" "scripts" "configMap" (dict "name" $name "defaultMode" 0555)) }}
{{- end }}
{{- if hasKey $texts "gitconfig.sh" }}
{{- $mounts = append $mounts (dict "name" "scripts" "mountPath" "/docker-entrypoint.d/gitconfig-init.sh" "subPath" "gitconfig.sh") }}
{{- end }}
{{- $inits := list }}
{{- with and $v.initConfig.enabled $v.initConfig }}
{{- $shared := dict "name" "init-shared-path" "mountPath" .sharedDir }}
{{- $volumes = append $volumes (dict "name" $shared.name "emptyDir" (pick . "sizeLimit")) }}
{{- $mounts = append $mounts (merge (dict "readOnly" .sharedDirReadOnly) $shared) }}
{{- $inits = list (dict
  "name" "init-config" "image" .image "imagePullPolicy" .imagePullPolicy
  "command" (list "/init-config.sh") "workingDir" .workDir "securityContext" .containerSecurityContext
  "env" (list (dict "name" "INIT_SHARED_DIR" "value" .sharedDir) (dict "name" "PATH" "value" (print (include "landfall.systemPath" $) ":" .sharedDir)))
  "volumeMounts" (list $shared (dict "name" "scripts" "mountPath" "/init-config.sh" "subPath" "init-config.sh"))) }}
{{- end }}

{{- /* Each is: a volume's name, a Secret or nothing, a path, and a key if it is one file. */}}
{{- $aws := $v.aws.directory | default "/home/atlantis/.aws" }}
{{- $files := list
  (list "config" (and $v.config $name) "/etc/atlantis/atlantis.yaml" "atlantis.yaml")
  (list "gitconfig" (and $v.gitconfig $name | default $v.gitconfigSecretName) ($v.gitconfigReadOnly | ternary "/home/atlantis/.gitconfig" "/etc/.gitconfig") "gitconfig")
  (list "netrc" (and $v.netrc $name | default $v.netrcSecretName) "/home/atlantis/.netrc" "netrc")
  (list "aws" $v.awsSecretName $aws "")
  (list "aws-credentials" (and (not $v.awsSecretName) $v.aws.credentials $name) (print $aws "/credentials") "aws_credentials")
  (list "aws-config" (and (not $v.awsSecretName) $v.aws.config $name) (print $aws "/config") "aws_config")
  (list "tls" $v.tlsSecretName "/etc/tls" "") }}
{{- range $v.googleServiceAccountSecrets }}
{{- $files = append $files (list .name .secretName (print "/var/secrets/" .name) "") }}
{{- end }}
{{- range $account, $_ := $v.serviceAccountSecrets }}
{{- $files = append $files (list (print $account "-volume") $name (printf "/etc/%s/service-account.json" $account) (print "account_" $account)) }}
{{- end }}
{{- range $file := $files }}
{{- with index $file 1 }}
{{- $volumes = append $volumes (dict "name" (first $file) "secret" (dict "secretName" .)) }}
{{- $mount := dict "name" (first $file) "mountPath" (index $file 2) "readOnly" true }}
{{- with last $file }}{{ $_ := set $mount "subPath" . }}{{ end }}
{{- $mounts = append $mounts $mount }}
{{- end }}
{{- end }}
{{- dict "volumes" $volumes "mounts" $mounts "inits" $inits | toJson }}
{{- end }}

{{- define "landfall.validate" -}}
{{- $v := .Values }}
{{- $postgres := include "landfall.hasPostgres" . }}
{{- if not (include "landfall.allowlist" .) }}
{{- fail "orgAllowlist must name the repositories to serve, such as github.com/acme/*" }}
{{- end }}
{{- $isSeveral := or (gt (include "landfall.replicas" . | int) 1) $v.autoscaling.enabled }}
{{- if and $v.database.takeOver $isSeveral }}
{{- fail "database.takeOver needs one replica: leave replicaCount and autoscaling for the next upgrade" }}
{{- end }}
{{- if and $postgres .Release.IsUpgrade (kindIs "invalid" $v.database.takeOver) }}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (include "landfall.fullname" .) }}
{{- if and $live (not (contains "ATLANTIS_DATABASE_URL" (toJson $live.spec))) }}
{{- fail "this release is on SQLite: upgrade once with database.takeOver=true to copy its data to Postgres, or with false to leave it behind" }}
{{- end }}
{{- end }}
{{- if and (not $postgres) $isSeveral }}
{{- fail "more than one replica needs Postgres, or each would keep locks of its own: set database.url or database.secretName" }}
{{- end }}
{{- if not (or $postgres (include "landfall.hasVolume" .) (include "landfall.isMounted" (list $v $v.atlantisDataDirectory))) }}
{{- fail "without Postgres, locks and plans need a volume: set volumeClaim.enabled, and perhaps volumeClaim.existingClaim" }}
{{- end }}
{{- if and $postgres (not (or $v.encryption.key $v.encryption.secretName)) }}
{{- fail "Postgres needs encryption.key or encryption.secretName; make a key with `openssl rand -hex 32`" }}
{{- end }}
{{- if and (include "landfall.hasPods" .) (not $v.serviceAccount.mount) }}
{{- fail "executor.type=kubernetes needs serviceAccount.mount, to create Jobs" }}
{{- end }}
{{- if and (include "landfall.hasPods" .) (not (or $v.serviceAccount.create $v.serviceAccount.name)) }}
{{- fail "executor.type=kubernetes needs a service account other than the namespace's default, which would get the right to create Jobs" }}
{{- end }}
{{- if or $v.redis $v.redisSecretName (eq (toString $v.lockingDbType) "redis") }}
{{- fail "locks are not kept in Redis: remove redis, redisSecretName and lockingDbType, and set database and encryption" }}
{{- end }}
{{- if and $v.initConfig.enabled (not $v.initConfig.script) }}
{{- fail "initConfig.enabled needs initConfig.script; the image has Terragrunt already" }}
{{- end }}
{{- $hasOwnRepoConfig := contains "ATLANTIS_REPO_CONFIG" (toJson $v.environment) }}
{{- if and (or $v.servicemonitor.enabled $v.podMonitor.enabled $v.autoscaling.enabled) (not (contains "prometheus" $v.repoConfig)) (not $hasOwnRepoConfig) }}
{{- fail "servicemonitor, podMonitor and autoscaling need `metrics: {prometheus: {endpoint: /metrics}}` in repoConfig" }}
{{- end }}
{{- end }}
