terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = "6.46.0" }
  }
}

# With an empty state and these checks off, a plan calls no AWS service.
provider "aws" {
  region     = "eu-west-1"
  access_key = "unused"
  secret_key = "unused"

  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
}

resource "aws_vpc" "network" {
  cidr_block = "172.16.0.0/16"
}

resource "aws_subnet" "zone" {
  count      = 6
  vpc_id     = aws_vpc.network.id
  cidr_block = cidrsubnet(aws_vpc.network.cidr_block, 8, count.index)
}
