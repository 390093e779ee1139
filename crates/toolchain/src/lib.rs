//! Chooses, downloads and verifies Terraform, OpenTofu and their providers.
