//! The `source` of a module call, in the forms that people mostly write.

use std::sync::LazyLock;

use regex::Regex;

#[derive(Debug, Clone, PartialEq)]
pub struct ModuleSource {
    pub package: Package,
    /// The part after `//`, or empty. It has no `..` and no pattern.
    pub subdir: String,
}

/// What Terraform downloads.
#[derive(Debug, Clone, PartialEq)]
pub enum Package {
    /// `namespace/name/system`, perhaps after a host.
    Registry(String),
    Git(GitPackage),
}

#[derive(Debug, Clone, PartialEq)]
pub struct GitPackage {
    /// As Terraform hands it to git. It is on the network, and no part of it begins like an option.
    pub url: String,
    /// `None` for the default branch.
    pub reference: Option<String>,
    pub depth: Option<u32>,
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("^(?:{text})$")).expect("a valid pattern")
}

const NAME: &str = "[A-Za-z0-9_][A-Za-z0-9_.-]*";

impl ModuleSource {
    pub fn is_local(text: &str) -> bool {
        ["./", "../", ".\\", "..\\"]
            .iter()
            .any(|start| text.starts_with(start))
    }

    /// `None` for a local path, an archive, a bucket and whatever is unusual.
    pub fn parse(text: &str) -> Option<Self> {
        static SUBDIR: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?:{NAME}/?)*")));
        static REGISTRY: LazyLock<Regex> = LazyLock::new(|| {
            pattern(&format!(
                r"(?:{NAME}\.{NAME}(?::[0-9]+)?/)?[A-Za-z0-9_-]+/[A-Za-z0-9_-]+/[a-z0-9]+"
            ))
        });
        let (location, query) = text.split_once('?').unwrap_or((text, ""));
        let after_scheme = location.find("://").map_or(0, |at| at + 3);
        let (address, subdir) = match location[after_scheme..].find("//") {
            Some(at) => (
                &location[..after_scheme + at],
                &location[after_scheme + at + 2..],
            ),
            None => (location, ""),
        };
        let is_forge = ["github.com/", "bitbucket.org/"]
            .iter()
            .any(|it| address.starts_with(it));
        let package = match REGISTRY.is_match(address) && !is_forge && query.is_empty() {
            true => Package::Registry(address.to_owned()),
            false => Package::Git(GitPackage::parse(address, query)?),
        };
        SUBDIR.is_match(subdir).then(|| Self {
            package,
            subdir: subdir.trim_end_matches('/').to_owned(),
        })
    }

    /// Whether it names one edition for good, provided that its `ref` is no branch. A tag such as `v2` is meant to move.
    pub fn is_fixed(&self) -> bool {
        static RELEASE: LazyLock<Regex> = LazyLock::new(|| pattern(r".*[0-9]+\.[0-9]+\.[0-9]+.*"));
        match &self.package {
            Package::Registry(_) => true,
            Package::Git(git) => {
                git.names_commit()
                    || git
                        .reference
                        .as_ref()
                        .is_some_and(|it| RELEASE.is_match(it))
            }
        }
    }
}

impl GitPackage {
    fn parse(address: &str, query: &str) -> Option<Self> {
        static URL: LazyLock<Regex> = LazyLock::new(|| {
            pattern(&format!(
                "git::((?:https?|ssh)://(?:{NAME}@)?{NAME}(?::[0-9]+)?(?:/~?{NAME})+)"
            ))
        });
        static SCP: LazyLock<Regex> =
            LazyLock::new(|| pattern(&format!("(?:git::)?(git@{NAME}):({NAME}(?:/{NAME})*)")));
        static GITHUB: LazyLock<Regex> =
            LazyLock::new(|| pattern(&format!(r"(github\.com/{NAME}/{NAME}?)(?:\.git)?")));
        static REFERENCE: LazyLock<Regex> =
            LazyLock::new(|| pattern(&format!("{NAME}(?:/{NAME})*")));
        let url = (URL.captures(address).map(|it| it[1].to_owned()))
            .or_else(|| {
                SCP.captures(address)
                    .map(|it| format!("ssh://{}/{}", &it[1], &it[2]))
            })
            .or_else(|| {
                GITHUB
                    .captures(address)
                    .map(|it| format!("https://{}.git", &it[1]))
            })?;
        let mut package = Self {
            url,
            reference: None,
            depth: None,
        };
        for setting in query.split_terminator('&') {
            match setting.split_once('=')? {
                ("ref", name) if package.reference.is_none() && REFERENCE.is_match(name) => {
                    package.reference = Some(name.to_owned())
                }
                ("depth", count) => package.depth = Some(count.parse().ok()?),
                _ => return None,
            }
        }
        Some(package)
    }

    pub fn names_commit(&self) -> bool {
        let is_hash =
            |name: &String| name.len() >= 7 && name.bytes().all(|it| it.is_ascii_hexdigit());
        self.reference.as_ref().is_some_and(is_hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(text: &str) -> Option<String> {
        let source = ModuleSource::parse(text)?;
        let package = match &source.package {
            Package::Registry(address) => format!("registry {address}"),
            Package::Git(git) => {
                format!("{} {}", git.url, git.reference.as_deref().unwrap_or("HEAD"))
            }
        };
        let moves = if source.is_fixed() { "" } else { " moves" };
        Some(format!("{package} [{}]{moves}", source.subdir))
    }

    #[test]
    fn the_usual_forms_are_read() {
        for (text, expected) in [
            ("acme/vpc/aws", "registry acme/vpc/aws []"),
            (
                "localhost.test:8443/acme/vpc/aws//modules/nat/",
                "registry localhost.test:8443/acme/vpc/aws [modules/nat]",
            ),
            (
                "github.com/acme/vpc",
                "https://github.com/acme/vpc.git HEAD [] moves",
            ),
            (
                "github.com/acme/vpc.git//a?ref=v1.2.0",
                "https://github.com/acme/vpc.git v1.2.0 [a]",
            ),
            (
                "git@github.com:acme/vpc.git?ref=v2",
                "ssh://git@github.com/acme/vpc.git v2 [] moves",
            ),
            (
                "git::ssh://git@host:22/a/b//c?depth=1&ref=fix/it",
                "ssh://git@host:22/a/b fix/it [c] moves",
            ),
            (
                "git::https://host/a.git?ref=0a1b2c3",
                "https://host/a.git 0a1b2c3 []",
            ),
        ] {
            assert_eq!(describe(text).as_deref(), Some(expected));
        }
        for text in [
            "./a/b",
            "../a/b",
            "/a/b/c",
            "https://host/a.zip",
            "s3::https://host/a",
            "git::file:///a",
            "git::https://user:secret@host/a",
            "git::ssh://-oProxyCommand=a/b",
            "git::https://host/a?ref=--upload-pack",
            "git::https://host/a?sshkey=a",
            "git::https://host/a//../b",
            "git::https://host/a//*",
            "github.com/acme/vpc/aws",
        ] {
            assert_eq!(describe(text), None, "{text}");
        }
    }

    #[test]
    fn nothing_that_is_read_leaves_its_package_or_begins_like_an_option() {
        let starts = [
            "git::https://host/a",
            "git@host:a",
            "github.com/a/b",
            "a/b/c",
        ];
        let parts = [
            "/", "//", "..", ".", "-", "a", "?", "ref=", "&", "é", " ", "://",
        ];
        let mut random = fastrand::Rng::with_seed(5);
        let mut read = 0;
        for _ in 0..20_000 {
            let mut text = random.choice(starts).unwrap().to_owned();
            (0..random.usize(..6)).for_each(|_| text += random.choice(parts).unwrap());
            let Some(source) = ModuleSource::parse(&text) else {
                continue;
            };
            read += 1;
            assert!(
                !source.subdir.starts_with('/') && !source.subdir.split('/').any(|it| it == ".."),
                "{text}"
            );
            if let Package::Git(git) = source.package {
                assert!(
                    !git.reference.is_some_and(|it| it.starts_with('-')),
                    "{text}"
                );
            }
        }
        assert!(read > 1000);
    }
}
