//! Charts whose dependencies are fetched for the plan.

use serde_json::json;

use super::*;
use crate::harness::Result;

const TEMPLATE: &str = "kind: ConfigMap\napiVersion: v1\nmetadata: {name: @EDITION@}\n";

fn chart_that_depends_on(repository: &str) -> String {
    let dependency = json!({"name": "common", "version": "1.0.0", "repository": repository});
    json!({"apiVersion": "v2", "name": "app", "version": "1.0.0", "dependencies": [dependency]})
        .to_string()
}

#[test]
fn the_provider_renders_a_local_chart_with_a_dependency() -> Result<()> {
    let render = r#"
resource "terraform_data" "cluster" {}
data "helm_template" "app" {
  name       = "app"
  chart      = "../charts/app"
  depends_on = [terraform_data.cluster]
}
"#;
    let build = "helm dependency build ../charts/app";
    Setup::by_hand(&format!("cd app; {build}; deploy ."))
        .plan(json!([{"run": build}, "init", "plan"]))
        .root("app", render)
        .file(
            "charts/app/Chart.yaml",
            chart_that_depends_on("file://../common"),
        )
        .file(
            "charts/common/Chart.yaml",
            "{apiVersion: v2, name: common, version: 1.0.0}",
        )
        .file("charts/common/templates/map.yaml", TEMPLATE)
        .compare()
}

/// Helm keeps the list of repositories in `~/.config`, and their indexes in `~/.cache`.
#[test]
fn a_hook_adds_a_chart_repository() -> Result<()> {
    let add = "helm repo add acme @DOWNLOADS@";
    let build = "helm dependency build --skip-refresh chart";
    Setup::by_hand(&format!("{add}; cd app; {build}; deploy ."))
        .outside(&format!(
            "mkdir -p common/templates; echo '{TEMPLATE}' > common/templates/map.yaml
            echo '{{apiVersion: v2, name: common, version: 1.0.0}}' > common/Chart.yaml
            helm package common; helm repo index . --url @DOWNLOADS@"
        ))
        .rule(
            "pre_workflow_hooks",
            json!([{"run": add, "commands": "plan"}]),
        )
        .plan(json!([{"run": build}, "init", "plan"]))
        .root(
            "app",
            at_apply("helm template chart; helm template acme/common"),
        )
        .file("app/chart/Chart.yaml", chart_that_depends_on("@DOWNLOADS@"))
        .compare()
}
