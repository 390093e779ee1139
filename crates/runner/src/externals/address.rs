//! The addresses in `.gitmodules` and `.lfsconfig`, which are a pull request's text.

use std::sync::LazyLock;

use landfall_core::RepoName;
use regex::Regex;

const LONGEST: usize = 2000;
/// A URL, or ssh's `user@host:path`. No user, host or path begins like an option.
static FORMS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let host = r"(?:[A-Za-z0-9_][!$-.0-9:;=A-Z_a-z~]*@)?(?<host>[A-Za-z0-9][A-Za-z0-9._-]*|\[[0-9A-Fa-f:.]+\])";
    let path = "(?<path>(?:[!-,.-~][!-~]*)?)";
    [
        format!("^(?<scheme>https?|ssh|git|git\\+ssh|ssh\\+git)://{host}(?::(?<port>[0-9]+))?(?:/{path})?$"),
        format!("^{host}:(?<path>/?[A-Za-z0-9_~.][!-~]*)$"),
    ]
    .map(|form| Regex::new(&form).expect("a valid pattern"))
});

/// A place on the network.
#[derive(Debug, Clone, PartialEq)]
pub struct Address {
    text: String,
    is_web: bool,
    host: String,
    /// `None` for the scheme's own.
    port: Option<String>,
    path: String,
}

impl Address {
    /// `None` for a local path, for a `transport::` helper, and for what is no address.
    pub fn parse(text: &str) -> Option<Self> {
        let text = Some(text).filter(|text| text.len() <= LONGEST)?;
        let found = match FORMS[0].captures(text) {
            Some(url) => url,
            // Git looks for these marks first, wherever they stand.
            None if text.contains("://") || text.contains("::") => return None,
            None => FORMS[1].captures(text)?,
        };
        let part = |name| found.name(name).map_or("", |it| it.as_str());
        let port = match (part("scheme"), part("port")) {
            (_, "") | ("https", "443") | ("http", "80") => None,
            (_, port) => Some(port.to_owned()),
        };
        Some(Self {
            text: text.to_owned(),
            is_web: part("scheme").starts_with("http"),
            host: part("host").to_ascii_lowercase(),
            port,
            path: part("path").trim_matches('/').to_owned(),
        })
    }

    /// As git does, it takes a submodule's `./` and `../` from the address of the repository that has it.
    pub(super) fn resolve(parent: &str, mut url: &str) -> Option<Self> {
        if !url.starts_with("./") && !url.starts_with("../") {
            return Self::parse(url);
        }
        let mut base = parent.trim_end_matches('/');
        let mut separator = "/";
        loop {
            if let Some(rest) = url.strip_prefix("./") {
                url = rest;
            } else if let Some(rest) = url.strip_prefix("../") {
                let cut = base.rfind('/').or_else(|| base.rfind(':'))?;
                (base, separator, url) = (&base[..cut], &base[cut..=cut], rest);
            } else {
                return Self::parse(&format!("{base}{separator}{url}"));
            }
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The repository that this names on the forge whose pages begin at `site`.
    pub fn repository_on(&self, site: &Self) -> Option<RepoName> {
        // Another port of the same machine is another service, but ssh has a port of its own anyway.
        if self.host != site.host || (self.is_web && self.port != site.port) {
            return None;
        }
        let below_site = self.path.strip_prefix(&format!("{}/", site.path));
        let name = match below_site {
            Some(name) => name,
            None if site.path.is_empty() || !self.is_web => &self.path,
            None => return None,
        };
        let name = name.strip_suffix(".git").unwrap_or(name);
        // No second spelling may slip past a rule of the allowlist.
        let is_plain = |part: &str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-+".contains(c);
            part.chars().all(is_allowed)
                && !part.trim_matches('.').is_empty()
                && !part.to_ascii_lowercase().ends_with(".git")
        };
        name.split('/').all(is_plain).then(|| name.parse().ok())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(site: &str, url: &str) -> Option<String> {
        let address = Address::resolve(&format!("{site}acme/infra.git"), url)?;
        Some(address.repository_on(&Address::parse(site)?)?.to_string())
    }

    #[test]
    fn every_form_of_the_forges_address_names_the_repository() {
        for url in [
            "../lib",
            "./../lib.git/",
            "../../acme/lib.git",
            "https://Forge.test:443/acme/lib.git",
            "http://me:secret@forge.test/acme/lib",
            "git@forge.test:acme/lib.git",
            "forge.test:/acme/lib",
            "ssh://git@forge.test:2222/acme/lib.git",
            "git://forge.test/acme/lib.git",
        ] {
            assert_eq!(
                name("https://forge.test/", url).unwrap(),
                "acme/lib",
                "{url}"
            );
        }
        for url in ["../sub/lib", "git@forge.test:acme/sub/lib.git"] {
            assert_eq!(
                name("https://forge.test:8443/code/", url).unwrap(),
                "acme/sub/lib"
            );
        }
        let sibling = Address::resolve("git@other.test:a/b.git", "../../c/d.git").unwrap();
        assert_eq!(sibling.as_str(), "git@other.test:c/d.git");
    }

    #[test]
    fn a_lookalike_is_not_the_forge() {
        for url in [
            "https://forge.test:8443/acme/lib",
            "https://forge.test.other.test/acme/lib",
            "https://forge.test@other.test/acme/lib",
            "https://other.test#@forge.test/acme/lib",
            "https://forge.test/acme/../secret/lib",
            "https://forge.test/acme/%2e%2e/secret",
            "https://forge.test/acme/secret.git.git",
            "https://forge.test/acme/secret?x",
            "../../../other.test/acme/lib",
        ] {
            assert_eq!(name("https://forge.test/", url), None, "{url}");
        }
    }

    #[test]
    fn only_the_network_is_an_address() {
        for url in [
            "",
            "/srv/lib",
            "lib",
            "~/lib",
            "file:///srv/lib",
            "ext::sh",
            "fd::3",
            "s3://bucket/lib",
            "a/b:c",
            "-u:x",
            "ssh://-oX/lib",
            "ssh://-oX@host/lib",
            "host:-x",
            "https://host/a\nb",
        ] {
            assert_eq!(Address::parse(url), None, "{url}");
        }
        let pieces = [
            "../", "./", "/", ":", "@", "-", "a", "https", "file", "://", "é", "\n", "[", "]",
        ];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let url: String = (0..random.usize(..8))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            if let Some(Address { text, .. }) = Address::resolve("https://forge.test/a/b.git", &url)
            {
                // Git takes text for a path unless a colon comes before any slash.
                let (start, rest) = text.split_once(':').unwrap();
                assert!(!start.contains('/') && !start.starts_with('-'), "{text}");
                assert!(start == "https" || !rest.starts_with("//"), "{text}");
            }
        }
    }
}
