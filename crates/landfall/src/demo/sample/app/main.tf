terraform {
  required_version = ">= 1.10"
}

module "naming" {
  source    = "../modules/naming"
  component = "app"
}

resource "terraform_data" "service" {
  input = module.naming.name
}
