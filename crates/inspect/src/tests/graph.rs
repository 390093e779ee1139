use super::*;

fn reads(config: &str) -> String {
    format!(
        "data \"terraform_remote_state\" \"other\" {{\n  backend = \"s3\"\n  config = {{ {config} }}\n}}\n"
    )
}

fn configured(projects: &str) -> Repo {
    let repo = Repo::new(&[(
        "atlantis.yaml",
        &format!("version: 3\nprojects:\n{projects}"),
    )]);
    ["a", "b", "c"]
        .iter()
        .for_each(|dir| repo.write(&[(&format!("{dir}/main.tf"), &backend(dir))]));
    repo
}

#[test]
fn remote_state_is_matched_to_its_backend() {
    let by_variable = "variable \"env\" {\n  default = \"dev\"\n}\n".to_owned()
        + &reads(r#"bucket = var.bucket, key = "${var.env}/net""#);
    let repo = Repo::new(&[
        ("dev/main.tf", &backend("dev/net")),
        ("prod/main.tf", &backend("prod/net")),
        ("app/main.tf", &by_variable),
        ("app/terraform.tfvars", "env = \"prod\""),
        ("nested/main.tf", &module("m", "../m")),
        ("m/main.tf", &reads(r#"bucket = "states", key = "dev/net""#)),
        (
            "stranger/main.tf",
            &reads(r#"bucket = "elsewhere", key = "dev/net""#),
        ),
        (
            "local/main.tf",
            "data \"terraform_remote_state\" \"x\" {\n  backend = \"local\"\n  config = { path = \"${path.module}/../app/terraform.tfstate\" }\n}\n",
        ),
    ]);
    assert_eq!(
        repo.edges().unwrap(),
        ["app: prod", "local: app", "nested: dev"]
    );
}

#[test]
fn dependencies_pass_through_projects_that_are_not_planned() {
    let repo = configured(
        "- {dir: a, name: a, depends_on: [b, unknown]}\n- {dir: b, name: b}\n- {dir: c, name: c}\n",
    );
    repo.write(&[("b/read.tf", &reads(r#"bucket = "states", key = "c""#))]);
    let index = repo.index();
    let planned = [project(&index, "c"), project(&index, "a")];
    assert_eq!(
        index.upstream(&catalog(&index), &planned).unwrap(),
        [vec![], vec![0]]
    );
}

#[test]
fn a_declared_cycle_is_named() {
    let repo = configured(
        "- {dir: a, name: a, depends_on: [b]}\n- {dir: b, name: b, depends_on: [c]}\n- {dir: c, name: c, depends_on: [b]}\n",
    );
    assert!(repo.edges().unwrap_err().ends_with(": b → c → b"));
}

#[test]
fn an_inferred_cycle_gives_way_to_what_is_declared() {
    let repo = configured(
        "- {dir: a, name: a}\n- {dir: b, name: b, depends_on: [a]}\n- {dir: c, name: c}\n",
    );
    let state_of_b = reads(r#"bucket = "states", key = "b""#);
    repo.write(&[
        ("a/read.tf", &state_of_b),
        ("b/read.tf", &state_of_b),
        ("c/read.tf", &state_of_b),
    ]);
    assert_eq!(repo.edges().unwrap(), ["b: a", "c: b"]);
}

#[test]
fn terraspace_stacks_are_projects_with_modules_and_dependencies() {
    let repo = Repo::new(&[
        ("config/app.rb", ""),
        (
            "config/terraform/backend.tf",
            &(requires(">= 1.5") + &backend("<%= expansion(\":ENV/:MOD_NAME\") %>")),
        ),
        ("app/modules/net/main.tf", RESOURCE),
        (
            "app/stacks/vpc/main.tf",
            &format!(
                "<% if x %>\n{}<% end %>\n",
                module("net", "../../modules/net")
            ),
        ),
        ("app/stacks/db/main.tf", RESOURCE),
        ("app/stacks/web/main.tf", RESOURCE),
        (
            "app/stacks/web/tfvars/base.tfvars",
            "<% depends_on(\"db\") %>\nid = <%= output('vpc.id') %>\n<%# output('x.y') %>",
        ),
    ]);
    assert_eq!(
        repo.all(),
        ["app/stacks/db", "app/stacks/vpc", "app/stacks/web"]
    );
    assert_eq!(repo.reached(&["config/terraform/backend.tf"]), repo.all());
    assert_eq!(
        repo.reached(&["app/modules/net/main.tf"]),
        ["app/stacks/vpc"]
    );
    assert_eq!(
        repo.reached(&["app/stacks/web/tfvars/base.tfvars"]),
        ["app/stacks/web"]
    );
    assert_eq!(
        repo.edges().unwrap(),
        ["app/stacks/web: app/stacks/db app/stacks/vpc"]
    );
    let facts = repo.facts("app/stacks/vpc");
    assert_eq!(
        (
            facts.version.required.len(),
            facts.has_backend,
            facts.state_address
        ),
        (1, true, None)
    );
}
