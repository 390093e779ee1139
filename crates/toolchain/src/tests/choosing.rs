use std::{fs, os::unix::fs::symlink, process::Command};

use landfall_core::{
    settings::{TerraformSettings, VersionPolicy},
    version::{Distribution, LocatedConstraint, Version, VersionRequest},
};
use tempfile::TempDir;

use super::{program, site::ReleaseSite};
use crate::Toolchains;

/// Plain `terraform` is 1.5.7 here, so that it is not the newest.
fn machine(settings: TerraformSettings) -> (Toolchains, TempDir) {
    let dir = TempDir::new().unwrap();
    symlink(program("terraform1.5.7"), dir.path().join("terraform")).unwrap();
    for name in [
        "terraform1.9.8",
        "terraform0.13.7",
        "terraform0.12.31",
        "terragrunt",
    ] {
        symlink(program(name), dir.path().join(name)).unwrap();
    }
    (
        Toolchains::with_path(&dir.path().join("data"), &settings, dir.path().as_os_str()),
        dir,
    )
}

fn offline() -> TerraformSettings {
    TerraformSettings {
        tf_download: false,
        ..Default::default()
    }
}

fn at(file: &str, line: usize, constraint: &str) -> LocatedConstraint {
    LocatedConstraint {
        constraint: constraint.to_owned(),
        file: file.to_owned(),
        line,
    }
}

fn requiring(constraints: &[&str]) -> VersionRequest {
    let required = constraints
        .iter()
        .enumerate()
        .map(|(index, text)| at("main.tf", index + 1, text))
        .collect();
    VersionRequest {
        required,
        ..Default::default()
    }
}

async fn chosen(toolchains: &Toolchains, request: VersionRequest) -> String {
    toolchains.choose(&request).await.map_or_else(
        |error| error.to_string(),
        |choice| choice.release.version.to_string(),
    )
}

#[tokio::test]
async fn each_source_outranks_the_next() {
    let (toolchains, _dir) = machine(offline());
    assert_eq!(chosen(&toolchains, requiring(&[])).await, "1.5.7");
    let mut request = requiring(&[">= 0.12", "!= 1.5.7", "not a constraint"]);
    assert_eq!(chosen(&toolchains, request.clone()).await, "1.9.8");
    request.version_file = Some(at(".terraform-version", 1, "v0.13.7"));
    assert_eq!(chosen(&toolchains, request.clone()).await, "0.13.7");
    request.pinned = Some(Version::new(0, 12, 31));
    assert_eq!(chosen(&toolchains, request).await, "0.12.31");
}

#[tokio::test]
async fn the_default_stays_where_it_fits_unless_the_policy_is_newest() {
    let settings = TerraformSettings {
        default_tf_version: Some(Version::new(0, 13, 7)),
        ..offline()
    };
    let (toolchains, _dir) = machine(settings.clone());
    assert_eq!(chosen(&toolchains, requiring(&[">= 0.12"])).await, "0.13.7");
    assert_eq!(chosen(&toolchains, requiring(&["~> 1.5.0"])).await, "1.5.7");
    let tofu = VersionRequest {
        distribution: Distribution::OpenTofu,
        ..Default::default()
    };
    assert!(
        chosen(&toolchains, tofu)
            .await
            .starts_with("tofu is not on PATH")
    );

    let (toolchains, _dir) = machine(TerraformSettings {
        tf_version_policy: VersionPolicy::Newest,
        ..settings
    });
    assert_eq!(chosen(&toolchains, requiring(&[">= 0.12"])).await, "1.9.8");
    assert_eq!(chosen(&toolchains, requiring(&[])).await, "0.13.7");
}

#[tokio::test]
async fn a_version_file_may_use_the_version_managers_words() {
    let (toolchains, _dir) = machine(offline());
    for (text, expected) in [
        ("latest", "1.9.8"),
        ("Latest-Allowed", "1.9.8"),
        ("latest:^0\\.", "0.13.7"),
        ("min-required", "0.13.7"),
        ("1.5", "1.5.7"),
        ("~> 1.5.0", "1.5.7"),
        ("system", "1.9.8"),
        (
            "latest:(",
            ".terraform-version:1: \"latest:(\" is not a version",
        ),
        (
            "newest",
            ".terraform-version:1: \"newest\" is not a version",
        ),
    ] {
        let request = VersionRequest {
            version_file: Some(at(".terraform-version", 1, text)),
            ..requiring(&[">= 0.13"])
        };
        let answer = chosen(&toolchains, request).await;
        assert!(answer.starts_with(expected), "{text}: {answer}");
    }
}

#[tokio::test]
async fn no_fit_names_each_constraints_place() {
    let (toolchains, _dir) = machine(offline());
    assert_eq!(
        chosen(&toolchains, requiring(&[">= 1.5", "< 1.0"])).await,
        "no Terraform version meets these constraints:\n  main.tf:1: >= 1.5\n  main.tf:2: < 1.0\nThey contradict each other."
    );
    let missing = chosen(&toolchains, requiring(&["1.2.3"])).await;
    assert!(
        missing.ends_with(
            "Installed: 0.12.31, 0.13.7, 1.5.7, 1.9.8. Downloads are off on this server."
        )
    );
}

#[tokio::test]
async fn a_range_gets_the_newest_published_release_from_one_reading_of_the_index() {
    let site = ReleaseSite::start().await;
    site.list_terraform(&["1.5.7", "1.10.5", "1.11.0-rc1", "1.12.0+ent", "2.0.0"]);
    site.put(
        "/api.json",
        r#"{"versions": [{"id": "1.9.1", "files": []}, {"id": "1.10.0-beta1", "files": []}]}"#,
    );
    let settings = TerraformSettings {
        tf_download_url: site.url.clone(),
        tofu_download_url: Some(site.url.clone()),
        ..Default::default()
    };
    let (toolchains, dir) = machine(settings.clone());
    assert_eq!(chosen(&toolchains, requiring(&["~> 1.5"])).await, "1.10.5");
    assert_eq!(
        chosen(&toolchains, requiring(&[">= 1.5", "1.11.0-rc1"])).await,
        "1.11.0-rc1"
    );
    assert!(
        chosen(&toolchains, requiring(&["> 2"]))
            .await
            .ends_with("No published release fits.")
    );
    let tofu = VersionRequest {
        distribution: Distribution::OpenTofu,
        ..requiring(&[">= 1"])
    };
    assert_eq!(chosen(&toolchains, tofu).await, "1.9.1");

    let restarted = Toolchains::with_path(&dir.path().join("data"), &settings, "".as_ref());
    assert_eq!(chosen(&restarted, requiring(&[">= 1"])).await, "2.0.0");
    assert_eq!(site.requests_for("index.json"), 1);
}

#[tokio::test]
async fn an_unreachable_index_is_asked_once_and_installed_versions_serve() {
    let site = ReleaseSite::start().await;
    let (toolchains, _dir) = machine(TerraformSettings {
        tf_download_url: site.url.clone(),
        ..Default::default()
    });
    assert_eq!(chosen(&toolchains, requiring(&["~> 1.5"])).await, "1.9.8");
    assert!(
        chosen(&toolchains, requiring(&["~> 1.7.0"]))
            .await
            .contains("The index is unreachable")
    );
    assert_eq!(chosen(&toolchains, requiring(&["= 1.7.1"])).await, "1.7.1");
    assert_eq!(site.requests_for("index.json"), 1);
}

#[tokio::test]
async fn a_plain_binary_is_asked_its_version_only_when_it_changes() {
    let (toolchains, dir) = machine(offline());
    let wrapper = dir.path().join("terraform");
    let calls = dir.path().join("calls");
    for (round, version) in ["1.5.7", "1.9.8"].into_iter().enumerate() {
        fs::remove_file(&wrapper).unwrap();
        let real = program(&format!("terraform{version}"));
        let script = format!(
            "#!/bin/sh\necho >> {}\nexec {} \"$@\"\n",
            calls.display(),
            real.display()
        );
        fs::write(dir.path().join("script"), script).unwrap();
        // Copied by another process, since a file that this one writes may be held open by another test's fork.
        assert!(
            Command::new("install")
                .arg(dir.path().join("script"))
                .arg(&wrapper)
                .status()
                .unwrap()
                .success()
        );
        toolchains.check_default().await.unwrap();
        assert_eq!(chosen(&toolchains, requiring(&[])).await, version);
        assert_eq!(fs::read(&calls).unwrap().len(), round + 1);
    }
}

#[tokio::test]
async fn terragrunt_is_chosen_among_the_installed() {
    let (toolchains, dir) = machine(offline());
    symlink(program("terragrunt"), dir.path().join("terragrunt0.50.1")).unwrap();
    let wanting = async |text| toolchains.terragrunt(Some(&at("root.hcl", 3, text))).await;
    assert!(
        toolchains
            .terragrunt(None)
            .await
            .unwrap()
            .ends_with("terragrunt")
    );
    assert!(wanting(">= 1").await.unwrap().ends_with("terragrunt"));
    assert!(
        wanting("~> 0.50.0")
            .await
            .unwrap()
            .ends_with("terragrunt0.50.1")
    );
    fs::remove_file(dir.path().join("terragrunt")).unwrap();
    assert!(
        wanting("< 0.40")
            .await
            .unwrap_err()
            .to_string()
            .contains("root.hcl:3: < 0.40")
    );
}
