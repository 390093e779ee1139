//! Paths that come through variables, loops and templates, and whether inputs are then complete.

use std::time::{Duration, Instant};

use super::{inputs::assert_inputs, *};

const READS_PATH: &str = "variable \"path\" {\n  default = \"../data/default\"\n}\noutput \"read\" {\n  value = file(var.path)\n}\n";

/// Each data file holds its own name, so Terraform's plan tells which one it read.
#[test]
fn variables_override_each_other_as_in_terraform() {
    let files = [
        ("a/terraform.tfvars", "path = \"../data/tfvars\"\n"),
        ("a/terraform.tfvars.json", r#"{"path": "../data/json"}"#),
        ("a/a.auto.tfvars", "\u{feff}path = \"../data/first\"\r\n"),
        ("a/b.auto.tfvars", "path = \"../data/second\"\n"),
    ];
    let args = ["-var=path=../data/var", "-var-file=../named.tfvars"];
    let names = [
        "default", "env", "tfvars", "json", "first", "second", "var", "named",
    ];
    let all = names.map(|name| format!("data/{name}"));
    for count in 0..names.len() {
        let repo = Repo::new(&[
            ("a/main.tf", READS_PATH),
            ("named.tfvars", "path = \"../data/named\"\n"),
        ]);
        all.iter().for_each(|file| repo.write(&[(file, file)]));
        repo.write(&files[..count.saturating_sub(1).min(files.len())]);
        let args = &args[..count.saturating_sub(1 + files.len())];
        let env = (count > 0).then_some(("TF_VAR_path", "../data/env"));
        let set = env.map(|(name, value)| format!("env: {{name: {name}, value: {value}}}"));
        let plan = format!("plan: {{extra_args: {args:?}}}");
        let steps: Vec<_> = set.as_deref().into_iter().chain([&*plan]).collect();
        repo.write(&[("atlantis.yaml", &with_steps("", &steps))]);

        let mut terraform = Command::new("terraform");
        terraform
            .args(["plan", "-no-color", "-input=false"])
            .args(args)
            .envs(env);
        let output = terraform
            .env("CHECKPOINT_DISABLE", "1")
            .current_dir(repo.path().join("a"))
            .output()
            .unwrap();
        let output = String::from_utf8_lossy(&output.stdout);
        let (read, others): (Vec<_>, Vec<_>) = all
            .iter()
            .map(String::as_str)
            .partition(|file| output.contains(&format!("\"{file}\"")));
        assert_eq!(read, [&all[count]], "{output}");
        assert_inputs(&repo, "a", &read, &others);
        assert_eq!(repo.unknown("a"), NONE);
    }
}

#[test]
fn each_workspace_reads_what_its_own_var_file_names() {
    let yaml = "version: 3\nprojects:\n- {dir: a, workspace: prod}\n- {dir: a, workspace: dev}\n";
    let repo = Repo::new(&[
        ("atlantis.yaml", yaml),
        (
            "a/main.tf",
            &(READS_PATH.to_owned() + &local(r#"file("../data/${terraform.workspace}.json")"#)),
        ),
        ("a/env/prod.tfvars", "path = \"../data/big\"\n"),
    ]);
    let index = repo.index();
    for (file, workspace) in [
        ("data/big", "prod"),
        ("data/default", "dev"),
        ("data/dev.json", "dev"),
    ] {
        let reached = index.reached(&catalog(&index), &owned(&[file])).unwrap();
        let workspaces: Vec<_> = reached
            .iter()
            .map(|it| it.project.id.workspace.as_str())
            .collect();
        assert_eq!(workspaces, [workspace], "{file}");
    }
}

#[test]
fn paths_are_followed_through_calls_loops_and_templates() {
    let inner = "variable \"name\" {\n  default = \"unused\"\n}\noutput \"x\" {\n  value = file(\"../data/${var.name}\")\n}\n";
    let outer = "variable \"names\" {\n  type = set(string)\n}\nmodule \"inner\" {\n  source = \"../inner\"\n  for_each = var.names\n  name = each.key\n}\n";
    let resource = |body: &str| format!("resource \"any_thing\" \"x\" {{\n{body}\n}}\n");
    for (main, inputs) in [
        ("module \"m\" {\n  source = \"../outer\"\n  names = [\"x\", \"y\"]\n}\n".to_owned(), &["data/x", "data/y"][..]),
        ("module \"m\" {\n  source = \"../inner\"\n  count = 0\n}\n".to_owned(), &[]),
        (local(r#"{ for k, v in toset(["x", "y"]) : k => file("../data/${k}") if v != "y" }"#), &["data/x"]),
        (resource("count = 2\nx = file(\"../data/${[\"x\", \"y\", \"z\"][count.index]}\")"), &["data/x", "data/y"]),
        (resource("for_each = { one = { f = \"x\" } }\nx = filemd5(\"../data/${each.value.f}\")"), &["data/x"]),
        (resource("dynamic \"rule\" {\nfor_each = [\"y\"]\niterator = it\ncontent {\nx = file(\"../data/${it.value}\")\n}\n}"), &["data/y"]),
        (resource("for_each = fileset(path.module, \"lists/*.{txt,csv}\")\nx = file(\"../data/${trimspace(file(each.value))}\")"), &["data/z", "a/lists/new.txt"]),
        (local(r#"[for it in yamldecode(file("${path.module}/c.yaml")).files : file(it)]"#), &["data/y", "a/c.yaml"]),
        (local(r#"templatefile("../t/outer.tftpl", { names = ["x"] })"#), &["t/outer.tftpl", "t/inner.tftpl", "data/x", "data/z"]),
        (local(r#"file("../data/%{ if true }x%{ else }y%{ endif }")"#), &["data/x"]),
        (
            "variable \"v\" {\n  type = map(object({ f = optional(string, \"y\") }))\n  default = { k = {} }\n}\n".to_owned()
                + &local(r#"file("../data/${try(var.v.k.f, "x")}")"#),
            &["data/y"],
        ),
        ("variable \"v\" {\n  default = \"../data/x\"\n}\n".to_owned() + &resource("build {\ncontext = var.v\n}"), &["data/x"]),
    ] {
        let repo = Repo::new(&[
            ("a/main.tf", &main),
            ("a/lists/one.txt", "z\n"),
            ("a/c.yaml", "\u{feff}files:\r\n- ../data/y\r\n"),
            ("inner/main.tf", inner),
            ("outer/main.tf", outer),
            ("t/outer.tftpl", "%{ for name in names ~}\r\n${templatefile(\"../t/inner.tftpl\", { n = name })}\r\n%{ endfor ~}\r\n"),
            ("t/inner.tftpl", "${file(\"../data/${n}\")} ${file(\"../data/z\")}"),
        ]);
        let others = ["data/x", "data/y", "data/z", "data/unused", "a/README.md"];
        assert_inputs(&repo, "a", inputs, &others);
        assert_eq!(repo.unknown("a"), NONE, "{main}");
        for input in inputs {
            assert!(repo.reached(&[input]).contains(&"a".to_owned()), "{main}");
        }
    }
}

#[test]
fn terragrunts_inputs_and_var_files_reach_its_source() {
    let unit = r#"
        terraform {
          source = "../modules/m"
          extra_arguments "vars" {
            commands           = get_terraform_commands_that_need_vars()
            required_var_files = ["${get_terragrunt_dir()}/../common.tfvars"]
          }
        }
        inputs = { one = "${get_repo_root()}/data/one", two = "${get_repo_root()}/data/lost" }"#;
    let module = local(r#"[file(var.one), file(var.two), file("${path.module}/own.json")]"#);
    let repo = Repo::new(&[
        ("a/terragrunt.hcl", unit),
        ("common.tfvars", "two = \"two.json\"\n"),
        ("modules/m/main.tf", &module),
    ]);
    assert_inputs(
        &repo,
        "a",
        &["data/one", "a/two.json", "a/own.json", "modules/m/own.json"],
        &["data/lost", "a/x.json"],
    );
    assert_eq!(repo.unknown("a"), NONE);
}

#[test]
fn ordinary_projects_are_complete() {
    let main = r#"
        variable "name" {}
        variable "key" { default = null }
        module "vpc" {
          source  = "terraform-aws-modules/vpc/aws"
          name    = "src"
          domain  = "example.com"
          cidr    = "10.0.0.0/16"
          path    = "/teams/${var.name}/"
          policy  = file("${path.module}/policy.json")
          subnets = [for zone in data.aws_availability_zones.all.names : "${var.name}-${zone}"]
        }
        module "git" { source = "git::https://example.com/m.git?ref=${var.name}" }
        data "archive_file" "code" {
          source_dir  = "${path.module}/src"
          output_path = "${path.module}/code.zip"
        }
        resource "aws_lambda_function" "f" {
          filename         = data.archive_file.code.output_path
          source_code_hash = filebase64sha256(data.archive_file.code.output_path)
          key              = var.key == null ? file("~/.ssh/id_rsa.pub") : file(var.key)
        }
        resource "aws_iam_role" "r" { path = var.name }
        resource "helm_release" "h" {
          repository = "https://example.com"
          chart      = var.name
        }"#;
    let repo = Repo::new(&[
        ("a/main.tf", main),
        ("a/src/x.py", ""),
        ("a/policy.json", "{}"),
    ]);
    assert_eq!(repo.unknown("a"), NONE);
}

#[test]
fn each_reason_has_its_place() {
    let remote =
        |argument: &str| format!("module \"m\" {{\n  source = \"a/b/c\"\n  {argument}\n}}\n");
    let provisioner = |kind: &str| {
        format!("resource \"terraform_data\" \"x\" {{\n  provisioner \"{kind}\" {{}}\n}}\n")
    };
    for (file, text, expected) in [
        ("a/main.tf", local("file(data.x.y.z)"), "a/main.tf:2: a path cannot"),
        ("a/main.tf", local(r#"file("p/${var.unset}.json")"#), "a/main.tf:2: a path cannot"),
        ("a/main.tf", local("fileset(path.module, var.unset)"), "a/main.tf:2: a path cannot"),
        ("a/main.tf", local(r#"file(lookup({ a = "x" }, var.unset, data.x.y.z))"#), "a/main.tf:2: a path cannot"),
        ("a/main.tf", local(r#"templatefile("reads.tftpl", {})"#), "a/main.tf:2: a path cannot"),
        ("a/main.tf", local(r#"templatefile("broken.tftpl", {})"#), "a/main.tf:2: the template `a/broken.tftpl`"),
        ("a/main.tf", "\ndata \"external\" \"x\" {}\n".into(), "a/main.tf:2: `external.x` runs"),
        ("a/main.tf", provisioner("local-exec"), "a/main.tf:2: a `local-exec` provisioner"),
        ("a/main.tf", provisioner("remote-exec"), "a/main.tf:2: a `remote-exec` provisioner"),
        ("a/main.tf", remote("code = \"../src\""), "a/main.tf:3: the remote module `m` is given a path"),
        ("a/main.tf", "module \"m\" {\n  source = var.source\n}\n".into(), "a/main.tf:1: the source of `module.m`"),
        ("a/main.tf", "\nlocals {\n".into(), "a/main.tf:2: this file was not understood"),
        ("a/x.auto.tfvars", "\nx = [\n".into(), "a/x.auto.tfvars:2: this file was not understood"),
        (
            "a/x.tf.json",
            "{\"resource\": {\"terraform_data\": {\"x\": {\"provisioner\": [\n{\"local-exec\": {\"command\": \"x\"}}]}}}}".into(),
            "a/x.tf.json:2: a `local-exec` provisioner",
        ),
        ("a/terragrunt.hcl", local("run_cmd(\"date\")") + "inputs = { x = local.value }\n", "a/terragrunt.hcl:2: `run_cmd`"),
        ("a/terragrunt.hcl", local("file(get_env(\"F\"))"), "a/terragrunt.hcl:2: a path cannot"),
        ("a/terragrunt.hcl", "terraform {\n  after_hook \"h\" {}\n}\n".into(), "a/terragrunt.hcl:2: the hook `h`"),
        ("a/terragrunt.hcl", "\ngenerate \"g\" {\n  contents = \"x = file(1)\"\n}\n".into(), "a/terragrunt.hcl:2: the code that this generates"),
        (
            "a/terragrunt.hcl",
            "terraform { source = \"tfr:///a/b/c\" }\ninputs = { code = \"${get_repo_root()}/src\" }\n".into(),
            "a/terragrunt.hcl:2: its remote source is given a path",
        ),
        ("atlantis.yaml", with_steps("", &["init", "run: make plan"]), "atlantis.yaml:8: its workflow runs a script"),
        ("atlantis.yaml", with_steps("", &["plan: {extra_args: [-var-file=v/$STAGE.tfvars]}"]), "atlantis.yaml:7: its workflow names a var file"),
    ] {
        let repo = Repo::new(&[("a/other.tf", ""), ("a/reads.tftpl", "\n\n${file(f)}"), ("a/broken.tftpl", "${file(")]);
        assert_eq!(repo.unknown("a"), NONE);
        repo.write(&[(file, &text)]);
        let unknown = repo.unknown("a");
        assert!(unknown.len() == 1 && unknown[0].starts_with(expected), "{text}: {unknown:?}");
    }
}

#[test]
fn only_opentofu_lets_a_template_in_a_string_read_files() {
    let repo = Repo::new(&[("a/main.tf", &local("templatestring(data.x.y.z, {})"))]);
    assert_eq!(repo.unknown("a"), NONE);
    repo.write(&[(".opentofu-version", "1.11.5")]);
    assert!(repo.unknown("a")[0].starts_with("a/main.tf:2: `templatestring`"));
}

#[test]
fn following_is_bounded_and_then_says_so() {
    let repo = Repo::new(&[(
        "modules/m40/main.tf",
        &local(r#"file("${path.module}/p/${var.x}")"#),
    )]);
    let twice = |next: usize| {
        ["a", "b"]
            .map(|name| module(name, &format!("../m{next}")))
            .concat()
    };
    for at in 0..40 {
        repo.write(&[(&format!("modules/m{at}/main.tf"), &twice(at + 1))]);
    }
    repo.write(&[(
        "a/main.tf",
        &(module("m", "../modules/m0") + &module("self", "./")),
    )]);
    let start = Instant::now();
    assert!(
        repo.unknown("a")
            .iter()
            .any(|it| it.contains("too many steps"))
    );
    assert_inputs(&repo, "a", &["modules/m40/p/x"], &["README.md"]);
    assert!(start.elapsed() < Duration::from_secs(20));
}

#[test]
fn a_costly_loop_does_not_make_everything_an_input() {
    let heavy = "[for a in range(999) : [for b in range(999) : b]]";
    let main = local(&format!(
        "[for x in {heavy} : file(\"${{path.module}}/p/${{x[0]}}\")]"
    ));
    let repo = Repo::new(&[("a/main.tf", &main)]);
    assert_inputs(&repo, "a", &["a/p/0"], &["README.md"]);
    assert!(repo.unknown("a")[0].contains("too many steps"));
}
