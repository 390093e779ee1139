use super::*;

fn block(settings: &str) -> String {
    format!("terraform {{\n  backend \"local\" {{\n    {settings}\n  }}\n}}\n")
}

#[test]
fn a_local_backend_counts_only_outside_the_checkout() {
    let outside = r#"path = "/srv/x.tfstate""#;
    for (settings, workspace, argument, expected) in [
        ("", "default", "", false),
        (r#"path = "../states/x.tfstate""#, "default", "", false),
        (r#"path = "../../x.tfstate""#, "default", "", false),
        (r#"path = "~/x.tfstate""#, "default", "", false),
        (outside, "default", "", true),
        (outside, "prod", "", false),
        (r#"workspace_dir = "/srv/x""#, "prod", "", true),
        (r#"workspace_dir = "/srv/x""#, "default", "", false),
        (
            "",
            "default",
            "-backend-config=path=/srv/$STAGE.tfstate",
            true,
        ),
        ("", "default", "-backend-config=outside.hcl", true),
        (outside, "default", "-backend-config=path=x.tfstate", false),
        (
            outside,
            "default",
            "-backend-config=path=$DIR/x.tfstate",
            false,
        ),
        (outside, "default", "-backend-config=path=$ANYWHERE", false),
    ] {
        let init = format!("init: {{extra_args: ['{argument}']}}");
        let repo = Repo::new(&[
            (
                "atlantis.yaml",
                &with_steps(&format!("workspace: {workspace}"), &[&init]),
            ),
            ("a/main.tf", &block(settings)),
            ("a/outside.hcl", outside),
        ]);
        let facts = repo.facts("a");
        assert_eq!(
            (facts.has_backend, facts.state_address.is_some()),
            (expected, expected && argument.is_empty()),
            "{settings} {workspace} {argument}"
        );
    }
}

#[test]
fn so_does_terragrunts_and_its_state_is_still_a_dependency() {
    let remote = |path| {
        format!("remote_state {{\n  backend = \"local\"\n  config = {{ path = \"{path}\" }}\n}}\n")
    };
    let generated = |path| {
        let contents = block(&format!("path = \"{path}\""));
        format!("generate \"backend\" {{\n  contents = <<EOF\n{contents}EOF\n}}\n")
    };
    let reader = "data \"terraform_remote_state\" \"a\" {\n  backend = \"local\"\n  config = { path = \"../a/x.tfstate\" }\n}\n";
    for (path, expected) in [
        ("x.tfstate", false),
        ("${get_terragrunt_dir()}/x.tfstate", false),
        ("/srv/x.tfstate", true),
    ] {
        for unit in [remote(path), generated(path)] {
            let repo = Repo::new(&[("a/terragrunt.hcl", &unit), ("b/main.tf", reader)]);
            let facts = repo.facts("a");
            assert_eq!(
                (facts.has_backend, facts.state_address.is_some()),
                (expected, expected),
                "{unit}"
            );
            assert_eq!(repo.edges().unwrap() == ["b: a"], !expected, "{unit}");
        }
    }
    let repo = Repo::new(&[
        ("a/main.tf", &block("path = \"x.tfstate\"")),
        ("b/main.tf", reader),
    ]);
    assert_eq!(repo.edges().unwrap(), ["b: a"]);
}
