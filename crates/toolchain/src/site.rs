//! Where each maker publishes its releases, and under which names.

use std::{collections::HashMap, env::consts};

use landfall_core::version::Version;
use serde::Deserialize;
use url::Url;

#[derive(Clone)]
pub(crate) struct Site {
    pub title: &'static str,
    pub binary: &'static str,
    maker: Maker,
    /// Holds a folder for each release.
    base: String,
    pub index: String,
}

#[derive(Clone, Copy)]
enum Maker {
    HashiCorp,
    OpenTofu,
    OpenPolicyAgent,
}

/// The files of one release.
pub(crate) struct Files {
    pub folder: String,
    pub archive: String,
    pub checksums: String,
    /// `None` when the maker does not sign.
    pub signing: Option<Signing>,
}

pub(crate) struct Signing {
    pub key: &'static str,
    /// Endings of the checksum list's name. One good signature is enough.
    pub suffixes: &'static [&'static str],
}

pub(crate) const HASHICORP_KEY: &str = include_str!("../keys/hashicorp.asc");
pub(crate) const OPENTOFU_KEY: &str = include_str!("../keys/opentofu.asc");

impl Site {
    pub fn terraform(url: &Url) -> Self {
        let base = format!("{}/terraform", url.as_str().trim_end_matches('/'));
        let index = format!("{base}/index.json");
        Self {
            title: "Terraform",
            binary: "terraform",
            maker: Maker::HashiCorp,
            base,
            index,
        }
    }

    pub fn opentofu(mirror: Option<&Url>) -> Self {
        let mirror = mirror.map(|url| url.as_str().trim_end_matches('/'));
        let base = mirror
            .unwrap_or("https://github.com/opentofu/opentofu/releases/download")
            .to_owned();
        let index = format!(
            "{}/api.json",
            mirror.unwrap_or("https://get.opentofu.org/tofu")
        );
        Self {
            title: "OpenTofu",
            binary: "tofu",
            maker: Maker::OpenTofu,
            base,
            index,
        }
    }

    pub fn conftest() -> Self {
        Self::conftest_at(
            "https://github.com/open-policy-agent/conftest/releases/download".to_owned(),
        )
    }

    pub fn conftest_at(base: String) -> Self {
        Self {
            title: "conftest",
            binary: "conftest",
            maker: Maker::OpenPolicyAgent,
            base,
            index: String::new(),
        }
    }

    pub fn files(&self, version: &Version) -> Files {
        let base = &self.base;
        let stem = format!("{}_{version}", self.binary);
        let platform = platform();
        match self.maker {
            Maker::HashiCorp => Files {
                folder: format!("{base}/{version}"),
                archive: format!("{stem}_{platform}.zip"),
                checksums: format!("{stem}_SHA256SUMS"),
                // Releases from before the key was replaced in 2021 were signed again under the second name.
                signing: Some(Signing {
                    key: HASHICORP_KEY,
                    suffixes: &[".sig", ".72D7468F.sig"],
                }),
            },
            Maker::OpenTofu => Files {
                folder: format!("{base}/v{version}"),
                archive: format!("{stem}_{platform}.tar.gz"),
                checksums: format!("{stem}_SHA256SUMS"),
                signing: Some(Signing {
                    key: OPENTOFU_KEY,
                    suffixes: &[".gpgsig"],
                }),
            },
            Maker::OpenPolicyAgent => {
                let platform = platform
                    .replace("linux", "Linux")
                    .replace("darwin", "Darwin")
                    .replace("amd64", "x86_64");
                Files {
                    folder: format!("{base}/v{version}"),
                    archive: format!("{stem}_{platform}.tar.gz"),
                    checksums: "checksums.txt".to_owned(),
                    signing: None,
                }
            }
        }
    }

    /// The releases in an index that have a build for this machine.
    pub fn read_index(&self, json: &[u8]) -> serde_json::Result<Vec<Version>> {
        #[derive(Deserialize)]
        struct Listing<T> {
            versions: T,
        }
        #[derive(Deserialize)]
        struct HashiCorpRelease {
            builds: Option<Vec<Build>>,
        }
        #[derive(Deserialize)]
        struct Build {
            os: String,
            arch: String,
        }
        #[derive(Deserialize)]
        struct TofuRelease {
            id: String,
        }

        let names: Vec<String> = if let Maker::HashiCorp = self.maker {
            let listing: Listing<HashMap<String, HashiCorpRelease>> = serde_json::from_slice(json)?;
            let here = platform();
            let runs_here = |builds: &Vec<Build>| {
                builds
                    .iter()
                    .any(|build| format!("{}_{}", build.os, build.arch) == here)
            };
            let releases = listing.versions.into_iter();
            releases
                .filter(|(_, release)| release.builds.as_ref().is_none_or(runs_here))
                .map(|(name, _)| name)
                .collect()
        } else {
            let listing: Listing<Vec<TofuRelease>> = serde_json::from_slice(json)?;
            listing
                .versions
                .into_iter()
                .map(|release| release.id)
                .collect()
        };
        // Build metadata marks an enterprise edition.
        Ok(names
            .iter()
            .filter_map(|name| name.parse::<Version>().ok())
            .filter(|version| version.build.is_empty())
            .collect())
    }
}

/// This machine as Go names it, such as `linux_amd64`.
pub(crate) fn platform() -> String {
    let os = if consts::OS == "macos" {
        "darwin"
    } else {
        consts::OS
    };
    let arch = match consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    format!("{os}_{arch}")
}
