terraform {
  required_version = "~> 1.9.0"
}

module "naming" {
  source    = "../modules/naming"
  component = "database"
}

resource "terraform_data" "cluster" {
  triggers_replace = module.naming.name
}
