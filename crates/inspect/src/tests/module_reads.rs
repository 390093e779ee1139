//! What downloaded modules read in the repository.

use landfall_core::{
    inputs::{ModuleRead, ModuleReads},
    version::Distribution,
};

use super::*;
use crate::{WorkingDir, first_touched, module_reads};

const MANIFEST: &str = r#"{"Modules": [
    {"Key": "m", "Source": "acme/m/null", "Dir": ".terraform/modules/m"},
    {"Key": "m.inner", "Source": "./inner", "Dir": ".terraform/modules/m/inner"}
]}"#;
const INNER: &str = "variable \"name\" {}\nlocals {\n  x = file(\"${path.root}/${var.name}\")\n}\n";
const SCRIPT: &str = "variable \"builds\" { default = true }\n\
    data \"external\" \"x\" {\n  count = var.builds ? 1 : 0\n  program = [\"sh\", \"${path.module}/x.sh\"]\n  \
    query = { root = path.root }\n}\n";

/// Of `app`, which calls a remote module of this code with these arguments.
fn reads_of(arguments: &str, code: &str) -> Option<Vec<String>> {
    let call = format!(
        "variable \"own\" {{}}\nmodule \"m\" {{\n  source = \"acme/m/null\"\n  {arguments}\n}}\n"
    );
    let repo = Repo::new(&[
        ("app/main.tf", &call),
        ("app/config/x.yaml", ""),
        ("shared/y.yaml", ""),
        ("app/.terraform/modules/modules.json", MANIFEST),
        ("app/.terraform/modules/m/main.tf", code),
        ("app/.terraform/modules/m/plain.tpl", "text"),
        (
            "app/.terraform/modules/m/reading.tpl",
            "${file(\"config/x.yaml\")}",
        ),
        ("app/.terraform/modules/m/inner/main.tf", INNER),
    ]);
    let at = WorkingDir {
        checkout: repo.path(),
        dir: &repo.path().join("app"),
        data_dir: Path::new(".terraform"),
        distribution: Distribution::Terraform,
    };
    let shown = |it: ModuleRead| Vec::from_iter([it.path].into_iter().chain(it.pattern)).join(" ");
    let reads = module_reads(at, &Workspace::default(), &ParseCache::default())?;
    Some(reads.into_iter().map(shown).collect())
}

/// With `var.given`, whose default is a relative path.
fn reading(expr: &str) -> String {
    format!("variable \"given\" {{ default = \"config/x.yaml\" }}\nlocals {{\n  x = {expr}\n}}\n")
}

#[test]
fn a_path_from_the_root_module_is_found() {
    for (expr, path) in [
        (r#"file("${path.root}/config/x.yaml")"#, "config/x.yaml"),
        (
            r#"file("${path.cwd}/../shared/y.yaml")"#,
            "../shared/y.yaml",
        ),
        (r#"fileexists("absent.yaml")"#, "absent.yaml"),
        (
            r#"file("${path.module}/../../../config/x.yaml")"#,
            "config/x.yaml",
        ),
        (
            r#"file("config/${terraform.workspace}.yaml")"#,
            "config/default.yaml",
        ),
        (r#"file("config/${data.a.b.name}.yaml")"#, "config"),
        (
            r#"fileset("${path.root}/config", "*.yaml")"#,
            "config *.yaml",
        ),
        (
            r#"templatefile("${path.module}/reading.tpl", {})"#,
            "config/x.yaml",
        ),
        ("file(var.given)", "config/x.yaml"),
    ] {
        assert_eq!(reads_of("", &reading(expr)), Some(owned(&[path])), "{expr}");
    }
    let call = "variable \"env\" {}\nmodule \"inner\" {\n  source = \"./inner\"\n  name = \"${var.env}.yaml\"\n}\n";
    assert_eq!(
        reads_of("env = \"prod\"", call),
        Some(owned(&["prod.yaml"]))
    );
    let handed_on = "locals {\n  it = \"${path.root}/config\"\n}\nresource \"a_b\" \"c\" {\n  from = local.it\n}\n";
    assert_eq!(reads_of("", handed_on), Some(owned(&["config"])));
}

#[test]
fn what_may_read_anything_counts_without_a_path() {
    for (arguments, code) in [
        ("", SCRIPT),
        ("count = length(fileset(\"../shared\", \"*\"))", SCRIPT),
        ("given = var.own", &reading(r#"file("${var.given}.yaml")"#)),
        ("", &reading(r#"file(provider::a::find(path.root))"#)),
        ("", "locals {\n  x = file(\n"),
    ] {
        assert_eq!(
            reads_of(arguments, code),
            Some(vec![]),
            "{arguments} {code}"
        );
    }
}

#[test]
fn a_module_that_keeps_to_its_own_files_and_given_paths_reads_nothing() {
    let upload = "variable \"file\" { default = null }\nresource \"aws_s3_object\" \"o\" {\n  source = var.file\n}\n";
    let role = "variable \"path\" { default = \"/\" }\nresource \"aws_iam_role\" \"r\" {\n  path = var.path\n}\n";
    let named = "module \"other\" {\n  source = \"acme/other/null\"\n  size = \"t3.micro\"\n}\n";
    for (arguments, code) in [
        (
            "",
            &*reading(r#"templatefile("${path.module}/plain.tpl", {})"#),
        ),
        (
            "",
            &reading(r#"file("${path.module}/${data.a.b.name}.json")"#),
        ),
        ("given = var.own", &reading("file(var.given)")),
        ("given = var.own", &reading(r#"fileset(var.given, "*")"#)),
        ("given = \"/etc/hosts\"", &reading("file(var.given)")),
        (
            "given = null",
            &reading("var.given == null ? \"\" : file(var.given)"),
        ),
        (
            "given = var.own",
            &reading(r#"templatefile(coalesce(var.given, "${path.module}/plain.tpl"), {})"#),
        ),
        (
            "builds = false",
            &(SCRIPT.to_owned() + &reading("fileexists(data.external.x[0].result.name)")),
        ),
        ("count = 0", SCRIPT),
        ("", upload),
        ("", role),
        ("", named),
    ] {
        assert_eq!(reads_of(arguments, code), None, "{arguments} {code}");
    }
}

#[test]
fn what_was_found_is_an_input_and_leaves_the_fingerprint_alone() {
    let repo = Repo::new(&[
        ("app/main.tf", RESOURCE),
        ("app/x.yaml", "-> ../shared/y.yaml"),
        ("dns/main.tf", RESOURCE),
        ("shared/y.yaml", ""),
    ]);
    let changed = owned(&["shared/y.yaml"]);
    assert!(repo.reached(&["shared/y.yaml"]).is_empty());

    let app = project(&repo.index(), "app");
    let read = ModuleRead {
        path: "x.yaml".into(),
        pattern: None,
    };
    let index = repo
        .index()
        .with_module_reads([(app.id.clone(), ModuleReads::from([read]))].into());
    let reached = index.reached(&catalog(&index), &changed).unwrap();
    assert_eq!(
        Vec::from_iter(reached.iter().flat_map(|it| &it.reasons)),
        ["shared/y.yaml → app"]
    );
    let facts = index.facts(&app);
    assert!(first_touched(&facts.inputs, &changed).is_some());
    assert_eq!(facts.fingerprint, repo.facts("app").fingerprint);
}

#[test]
fn until_its_modules_are_read_a_project_is_reached_by_the_data_in_its_folder() {
    let caller = "module \"m\" { source = \"acme/m/null\" }";
    let repo = Repo::new(&[
        ("app/main.tf", caller),
        ("app/inner/main.tf", RESOURCE),
        ("dns/main.tf", RESOURCE),
    ]);
    let reaches = |index: &RepoIndex, file: &str| {
        let reached = index.reached(&catalog(index), &owned(&[file]));
        !reached.unwrap().is_empty()
    };
    let unread = repo.index().with_module_reads([].into());
    assert!(reaches(&unread, "app/config/x.yaml"));
    for file in [
        "app/README.md",
        "app/.ci/x.yaml",
        "app/inner/x.yaml",
        "dns/x.yaml",
        "x.yaml",
    ] {
        assert!(!reaches(&unread, file), "{file}");
    }
    let app = project(&unread, "app").id;
    let read = repo
        .index()
        .with_module_reads([(app, ModuleReads::new())].into());
    assert!(!reaches(&read, "app/config/x.yaml"));
}
