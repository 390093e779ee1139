use landfall_core::{
    upgrade::{Edits, Used},
    version::{Distribution, Release, Version},
};

use super::*;

pub fn required(repo: &Repo, dir: &str) -> Vec<String> {
    repo.facts(dir)
        .version
        .required
        .iter()
        .map(|it| format!("{}:{} {}", it.file, it.line, it.constraint))
        .collect()
}

#[test]
fn every_module_adds_its_constraints() {
    let json = "{\n  \"terraform\": [{\n    \"required_version\": \"!= 1.9.8\"\n  }],\n  \"module\": {\"n\": {\"source\": \"../n\"}}\n}";
    let repo = Repo::new(&[
        ("a/v.tf", &requires(">= 1.3")),
        ("a/w.tf.json", json),
        ("n/main.tf", &format!("\n{}", requires("< 1.10"))),
    ]);
    assert_eq!(
        required(&repo, "a"),
        [
            "a/v.tf:2 >= 1.3",
            "a/w.tf.json:3 != 1.9.8",
            "n/main.tf:3 < 1.10"
        ]
    );
}

#[test]
fn override_files_replace_constraints_and_sources() {
    let repo = Repo::new(&[
        (
            "a/main.tf",
            &(requires("1.0.0") + &module("m", "../modules/old")),
        ),
        ("a/z.tf", &requires("1.1.0")),
        (
            "a/b_override.tf",
            &(requires("1.2.0") + &module("m", "../modules/new")),
        ),
        ("modules/old/main.tf", &requires("< 1")),
        ("modules/new/main.tf", ""),
    ]);
    assert_eq!(required(&repo, "a"), ["a/b_override.tf:2 1.2.0"]);
    assert_eq!(repo.reached(&["modules/old/main.tf"]), NONE);
}

#[test]
fn only_opentofu_reads_tofu_files_and_they_shadow_their_namesakes() {
    let repo = Repo::new(&[
        ("a/v.tf", &requires("1")),
        ("a/v.tofu", &requires("2")),
        ("a/w.tf", &requires("3")),
        ("b/v.tofu", ""),
    ]);
    assert_eq!(required(&repo, "a"), ["a/v.tf:2 1", "a/w.tf:2 3"]);
    assert_eq!(repo.facts("b").version.distribution, Distribution::OpenTofu);
    assert_eq!(
        required(
            &repo.with_flags(&[("default-tf-distribution", "opentofu")]),
            "a"
        ),
        ["a/v.tofu:2 2", "a/w.tf:2 3"]
    );
}

#[test]
fn the_nearest_version_file_counts() {
    let repo = Repo::new(&[
        (
            "atlantis.yaml",
            "version: 3\nprojects:\n- {dir: d, terraform_distribution: terraform}\n",
        ),
        (".tool-versions", "nodejs 20\nterraform 1.9.8 1.5.7 # why\n"),
        (
            "a/.terraform-version",
            "\u{feff}\r\n# pinned\r\nlatest:^1.5 \r\n",
        ),
        ("b/.tool-versions", "nodejs 22\n"),
        ("c/.opentofu-version", "1.11.5"),
        ("d/.opentofu-version", "1.11.5"),
    ]);
    let pin = |dir| {
        let version = repo.facts(dir).version;
        let file = version.version_file.unwrap();
        format!(
            "{:?} {}:{} {}",
            version.distribution, file.file, file.line, file.constraint
        )
    };
    assert_eq!(pin("a"), "Terraform a/.terraform-version:3 latest:^1.5");
    assert_eq!(pin("b"), "Terraform .tool-versions:2 1.9.8");
    assert_eq!(pin("c"), "OpenTofu c/.opentofu-version:1 1.11.5");
    assert_eq!(pin("d"), "Terraform .tool-versions:2 1.9.8");
}

#[test]
fn a_version_file_reaches_the_projects_that_it_decides_for() {
    let repo = Repo::new(&[
        (".terraform-version", "1.9.8"),
        ("a/main.tf", ""),
        ("a/.tool-versions", "nodejs 22"),
        ("b/main.tf", ""),
        ("b/.terraform-version", "1.5.7"),
    ]);
    assert_eq!(repo.reached(&[".terraform-version"]), ["a"]);
    assert_eq!(repo.reached(&["a/.tool-versions"]), NONE);
}

#[test]
fn an_edit_of_what_is_asked_for_is_found_in_called_modules_and_in_terragrunt() {
    let files = |tag: &str, random: &str| {
        let remote = format!("git::https://bot:secret@host/m.git?ref={tag}");
        let providers = format!(
            "terraform {{\n required_providers {{\n random = {{ version = \"{random}\" }}\n }}\n}}\n"
        );
        let unit = format!("terraform {{\n source = \"{remote}\"\n}}\n");
        let repo = Repo::new(&[
            ("a/main.tf", &module("lib", "../lib")),
            ("lib/main.tf", &(module("m", &remote) + &providers)),
            ("unit/terragrunt.hcl", &unit),
        ]);
        let index = repo.index();
        ["a", "unit"].map(|dir| index.asked(&project(&index, dir)))
    };
    let now = Used {
        release: Release {
            distribution: Distribution::Terraform,
            version: Version::new(1, 9, 8),
        },
        providers: [("hashicorp/random".to_owned(), "3.7.2".to_owned())].into(),
        modules: Default::default(),
    };
    let pairs = files("v1", "3.5.1").into_iter().zip(files("v2", "~> 3.7"));
    let found: Vec<_> = pairs
        .flat_map(|(base, head)| Edits::between(base, head).upgrades(None, None, &now))
        .map(|it| format!("{} {} {}", it.name, it.from, it.to))
        .collect();
    assert_eq!(
        found,
        [
            "random 3.5.1 3.7.2",
            "module.lib.module.m v1 v2",
            "source v1 v2"
        ]
    );
}
