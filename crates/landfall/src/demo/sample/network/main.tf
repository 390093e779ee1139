terraform {
  required_version = "~> 1.5.0"
}

module "naming" {
  source    = "../modules/naming"
  component = "network"
}

resource "terraform_data" "vpc" {
  input = module.naming.name
}
