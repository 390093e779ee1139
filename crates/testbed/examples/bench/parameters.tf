terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = "6.46.0" }
  }
}

provider "aws" {
  region     = "eu-west-1"
  access_key = "unused"
  secret_key = "unused"

  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true

  endpoints {
    ssm = "@CLOUD@"
  }
}

# Three layers, each of which waits for the one before. A refresh makes three calls for each resource.
resource "aws_ssm_parameter" "first" {
  count          = 30
  name           = "/@PROJECT@/first/${count.index}"
  type           = "String"
  insecure_value = "root"
}

resource "aws_ssm_parameter" "second" {
  count          = 180
  name           = "/@PROJECT@/second/${count.index}"
  type           = "String"
  insecure_value = aws_ssm_parameter.first[count.index % 30].name
}

resource "aws_ssm_parameter" "third" {
  count          = 90
  name           = "/@PROJECT@/third/${count.index}"
  type           = "String"
  insecure_value = aws_ssm_parameter.second[count.index].name
}
