use std::{fs, process::Command, sync::Mutex};

use futures_util::future::join_all;
use landfall_core::{
    settings::TerraformSettings,
    version::{Distribution, Release, Version},
};
use pgp::types::KeyDetails;
use tempfile::TempDir;

use super::{
    program,
    site::{ReleaseSite, checksum_line, tar_gz, zip},
    terraform,
};
use crate::{
    Toolchains,
    signature::parse_keys,
    site::{HASHICORP_KEY, OPENTOFU_KEY, Site},
};

async fn mirror(trust_its_key: bool) -> (ReleaseSite, Toolchains, TempDir) {
    let site = ReleaseSite::start().await;
    let data = TempDir::new().unwrap();
    let settings = TerraformSettings {
        tf_download_url: site.url.clone(),
        tofu_download_url: Some(site.url.clone()),
        tf_download_key: trust_its_key.then(|| site.write_key(data.path())),
        ..Default::default()
    };
    let mut toolchains = Toolchains::with_path(data.path(), &settings, "".as_ref());
    toolchains.conftest = Site::conftest_at(format!("{}conftest", site.url));
    (site, toolchains, data)
}

async fn refusal(toolchains: &Toolchains) -> String {
    let error = toolchains
        .install(&terraform("1.5.7"))
        .await
        .unwrap_err()
        .to_string();
    assert_eq!(
        fs::read_dir(&toolchains.bin).into_iter().flatten().count(),
        0,
        "left something behind after: {error}"
    );
    error
}

#[tokio::test]
async fn a_real_release_is_downloaded_once_and_runs() {
    let (site, toolchains, _data) = mirror(true).await;
    let real = fs::read(program("terraform0.12.31")).unwrap();
    site.publish_terraform("0.12.31", &real);
    let release = terraform("0.12.31");
    let last = Mutex::new(None);
    let progress = |progress| *last.lock().unwrap() = Some(progress);

    let binaries =
        join_all((0..4).map(|_| toolchains.install_with_progress(&release, &progress))).await;

    assert!(
        binaries
            .iter()
            .all(|binary| binary.as_ref().unwrap().ends_with("bin/terraform0.12.31"))
    );
    assert_eq!(site.requests_for(".zip"), 1);
    let last = last.lock().unwrap().unwrap();
    assert!(last.received > real.len() as u64 && last.total == Some(last.received));
    let shim = toolchains
        .shim_dir(&release)
        .await
        .unwrap()
        .join("terraform");
    let output = Command::new(shim)
        .arg("version")
        .env("CHECKPOINT_DISABLE", "1")
        .output()
        .unwrap();
    assert!(output.stdout.starts_with(b"Terraform v0.12.31"));
}

#[tokio::test]
async fn a_tampered_or_cut_off_download_installs_nothing() {
    let (site, toolchains, _data) = mirror(true).await;
    assert!(refusal(&toolchains).await.contains("404"));

    let (archive, list) = site.publish_terraform("1.5.7", b"genuine");
    site.content.lock().unwrap().cut_off = true;
    assert!(refusal(&toolchains).await.contains(&archive));
    site.content.lock().unwrap().cut_off = false;

    let forged = zip("terraform", b"forged");
    site.put(&archive, forged.clone());
    assert!(
        refusal(&toolchains)
            .await
            .contains("does not match its published checksum")
    );
    site.put(&list, checksum_line(&archive, &forged));
    assert!(
        refusal(&toolchains)
            .await
            .contains("is not signed by a trusted key")
    );

    site.publish(
        "/terraform/1.5.7/terraform_1.0.0_linux_amd64.zip",
        forged,
        &list,
        ".sig",
    );
    assert!(refusal(&toolchains).await.contains("does not list"));

    site.publish_terraform("1.5.7", b"genuine");
    assert_eq!(
        fs::read(toolchains.install(&terraform("1.5.7")).await.unwrap()).unwrap(),
        b"genuine"
    );
}

#[tokio::test]
async fn a_mirrors_key_must_be_named() {
    let (site, toolchains, _data) = mirror(false).await;
    site.publish_terraform("1.5.7", b"genuine");
    assert!(refusal(&toolchains).await.contains("--tf-download-key"));
    assert_eq!(site.requests_for(".zip"), 0);
}

#[tokio::test]
async fn opentofu_answers_to_terraforms_names_too() {
    let (site, toolchains, _data) = mirror(true).await;
    let archive = format!("/v1.9.0/tofu_1.9.0_{}.tar.gz", crate::site::platform());
    site.publish(
        &archive,
        tar_gz("tofu", b"tofu"),
        "/v1.9.0/tofu_1.9.0_SHA256SUMS",
        ".gpgsig",
    );
    site.publish_terraform("1.9.0", b"terraform");
    toolchains.install(&terraform("1.9.0")).await.unwrap();

    let release = Release {
        distribution: Distribution::OpenTofu,
        version: Version::new(1, 9, 0),
    };
    let shims = toolchains.shim_dir(&release).await.unwrap();

    for name in ["tofu", "tofu1.9.0", "terraform", "terraform1.9.0"] {
        assert_eq!(fs::read(shims.join(name)).unwrap(), b"tofu");
    }
}

#[tokio::test]
async fn conftest_is_checked_against_its_checksum() {
    let (site, toolchains, _data) = mirror(false).await;
    let version = Version::new(0, 50, 0);
    let path = format!(
        "/conftest/v0.50.0/{}",
        toolchains.conftest.files(&version).archive
    );
    let genuine = tar_gz("conftest", b"genuine");
    site.put(
        "/conftest/v0.50.0/checksums.txt",
        checksum_line(&path, &genuine),
    );
    site.put(&path, tar_gz("conftest", b"forged"));
    assert!(
        toolchains
            .conftest(Some(&version))
            .await
            .unwrap_err()
            .to_string()
            .contains("checksum")
    );
    site.put(&path, genuine);
    assert_eq!(
        fs::read(toolchains.conftest(Some(&version)).await.unwrap()).unwrap(),
        b"genuine"
    );
}

#[test]
fn the_embedded_keys_have_the_fingerprints_that_their_makers_publish() {
    for (key, fingerprint) in [
        (HASHICORP_KEY, "C874011F0AB405110D02105534365D9472D7468F"),
        (OPENTOFU_KEY, "E3E6E43D84CB852EADB0051D0C0AF313E5FD9F80"),
    ] {
        let [key] = &parse_keys(key.as_bytes())[..] else {
            panic!("expected one key")
        };
        assert_eq!(hex::encode_upper(key.fingerprint().as_bytes()), fingerprint);
        key.verify_bindings().unwrap();
    }
}
