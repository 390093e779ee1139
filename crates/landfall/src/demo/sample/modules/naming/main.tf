variable "component" {
  type = string
}

output "name" {
  value = "acme-${var.component}"
}
