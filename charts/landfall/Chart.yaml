apiVersion: v2
name: landfall
description: An Atlantis-compatible Terraform pull-request server
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [terraform, opentofu, atlantis]
