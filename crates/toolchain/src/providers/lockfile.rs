//! `.terraform.lock.hcl`, as far as Terraform writes it. Whatever else a file holds is for Terraform to judge.

use std::{collections::BTreeSet, sync::LazyLock};

use landfall_core::version::{Distribution, Version};
use regex::Regex;

use super::{Address, Package};

pub const LOCK_FILE: &str = ".terraform.lock.hcl";

#[derive(Debug, Clone, PartialEq)]
pub struct Locked {
    pub address: Address,
    pub version: Version,
    pub hashes: BTreeSet<String>,
    /// Where in the text the list of hashes opens.
    pub(super) list_start: Option<usize>,
}

impl Locked {
    /// Whether the package's checksum has to be one of these.
    pub(super) fn binds(&self, package: &Package) -> bool {
        (&self.address, &self.version) == (&package.address, &package.version)
            && !self.hashes.is_empty()
    }

    /// The checksums of archives, which say nothing about an unpacked package.
    pub(super) fn archive_hashes(&self) -> BTreeSet<String> {
        let is_archive = |hash: &&String| {
            hash.strip_prefix("zh:")
                .is_some_and(|digits| hex::decode(digits).is_ok())
        };
        self.hashes.iter().filter(is_archive).cloned().collect()
    }
}

/// `None` when the text is anything but plain provider blocks.
pub fn parse(text: &str) -> Option<Vec<Locked>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u:#|//)[^\n]*|"[^"\\$%\n]*"|[a-z]+|[^ \t\r\n\x{feff}]"#)
            .expect("it compiles")
    });
    let mut tokens = TOKEN
        .find_iter(text)
        .filter(|token| !token.as_str().starts_with('#') && !token.as_str().starts_with("//"));
    let mut entries: Vec<Locked> = Vec::new();
    while let Some(keyword) = tokens.next() {
        let mut next = || tokens.next().map(|token| (token.as_str(), token.end()));
        let address = unquote(next()?.0)?;
        let brace = next()?.0;
        let address = Address::parse(address, Distribution::Terraform)
            .filter(|parsed| parsed.as_str() == address)?;
        if (keyword.as_str(), brace) != ("provider", "{") {
            return None;
        }
        let mut version = None;
        let mut hashes = BTreeSet::new();
        let mut list_start = None;
        while let Some((name, _)) = Some(next()?).filter(|(token, _)| *token != "}") {
            match (name, next()?.0, next()?) {
                ("version", "=", (value, _)) => version = Some(unquote(value)?.parse().ok()?),
                ("constraints", "=", (value, _)) if unquote(value).is_some() => {}
                ("hashes", "=", ("[", end)) => {
                    list_start = Some(end);
                    while let Some((item, _)) = Some(next()?).filter(|(token, _)| *token != "]") {
                        if item != "," {
                            hashes.insert(unquote(item)?.to_owned());
                        }
                    }
                }
                _ => return None,
            }
        }
        entries.push(Locked {
            address,
            version: version?,
            hashes,
            list_start,
        });
    }
    Some(entries)
}

fn unquote(token: &str) -> Option<&str> {
    token.strip_prefix('"')?.strip_suffix('"')
}

/// One item of a list of hashes, laid out as Terraform does.
pub(super) fn list_item(hash: &str) -> String {
    format!("\n    \"{hash}\",")
}

/// Terraform writes each list in order, and takes a file with another order for another file than its plan's.
pub(super) fn with_sorted_hashes(text: &str) -> String {
    let is_item = |line: &str| line.starts_with("    \"") && line.trim_end().ends_with("\",");
    let mut lines: Vec<_> = text.split_inclusive('\n').collect();
    for list in lines.chunk_by_mut(|one, next| is_item(one) && is_item(next)) {
        list.sort_unstable();
    }
    lines.concat()
}
