//! From what a project asks for to one release.

use landfall_core::{
    settings::VersionPolicy,
    version::{
        Choice, Constraints, LocatedConstraint, Release, Version, VersionRequest, parse_version,
    },
};
use regex::{Regex, RegexBuilder};

use crate::{Error, Toolchains, error::listed};

/// A reason is a short phrase, however many modules add to the constraints.
const MAX_QUOTED: usize = 80;

/// What a version file may say.
enum Wish {
    Exactly(Version),
    Search(Search),
    /// asdf's `system`, which leaves the choice to the other rules.
    Nothing,
}

#[derive(Default)]
struct Search {
    within: Constraints,
    pattern: Option<Regex>,
    oldest: bool,
}

impl Toolchains {
    /// By rank: `terraform_version`, the version file, `required_version`, the default.
    pub async fn choose(&self, request: &VersionRequest) -> Result<Choice, Error> {
        let (version, why) = self.pick(request).await?;
        Ok(Choice {
            release: Release {
                distribution: request.distribution,
                version,
            },
            why,
        })
    }

    async fn pick(&self, request: &VersionRequest) -> Result<(Version, String), Error> {
        if let Some(version) = &request.pinned {
            return Ok((version.clone(), "set by `terraform_version`".to_owned()));
        }
        // Terraform itself reports a constraint that it cannot read, with its place.
        let required: Vec<Constraints> = request
            .required
            .iter()
            .flat_map(|each| each.constraint.parse())
            .collect();
        let range = Constraints::all(&required);

        if let Some(file) = &request.version_file {
            let why = format!("set by `{}`", file.file);
            match read_wish(file)? {
                Wish::Exactly(version) => return Ok((version, why)),
                Wish::Search(search) => {
                    let within = Constraints::all([&search.within, &range]);
                    return Ok((
                        self.search(request, &Search { within, ..search }).await?.0,
                        why,
                    ));
                }
                Wish::Nothing => {}
            }
        }

        // A version number means nothing to the other distribution.
        let is_default_distribution = request.distribution == self.settings.default_tf_distribution;
        let default = if is_default_distribution {
            self.settings.default_tf_version.clone()
        } else {
            None
        };
        if required.is_empty() {
            if let Some(version) = default {
                return Ok((version, "the server's default".to_owned()));
            }
            if let Some((version, _)) = self
                .installed
                .plain_version(request.distribution.binary_name())
                .await
            {
                return Ok((version, "the one on `PATH`".to_owned()));
            }
            let newest = self.search(request, &Search::default()).await;
            let (version, among) = newest.map_err(|_| Error::NoDefault(request.distribution))?;
            return Ok((version, format!("the newest {among}")));
        }

        let quoted = Some(format!("`{range}`")).filter(|text| text.len() <= MAX_QUOTED);
        let quoted = quoted.unwrap_or_else(|| "every `required_version`".to_owned());
        if self.settings.tf_version_policy != VersionPolicy::Newest
            && let Some(version) = default
            && range.allows(&version)
        {
            return Ok((
                version,
                format!("the server's default, which fits {quoted}"),
            ));
        }
        let is_exact = range.exact().is_some();
        let (version, among) = self
            .search(
                request,
                &Search {
                    within: range,
                    ..Search::default()
                },
            )
            .await?;
        Ok((
            version,
            if is_exact {
                format!("required by {quoted}")
            } else {
                format!("the newest {among} that fits {quoted}")
            },
        ))
    }

    /// The version, and a word for the kind that it was chosen among.
    async fn search(
        &self,
        request: &VersionRequest,
        search: &Search,
    ) -> Result<(Version, &'static str), Error> {
        let no_fit = |why: String| Error::NoFit {
            distribution: request.distribution,
            constraints: request
                .version_file
                .iter()
                .chain(&request.required)
                .cloned()
                .collect(),
            why,
        };
        let Some(lowest) = search.within.lowest() else {
            return Err(no_fit("They contradict each other.".to_owned()));
        };
        let name = request.distribution.binary_name();
        // An exact version needs no index, which a mirror may lack.
        if search.within.exact().is_some()
            && search.matches(&lowest)
            && (self.settings.tf_download || self.installed.find(name, &lowest).await.is_some())
        {
            return Ok((lowest, "release"));
        }

        let installed: Vec<_> = self.installed.all(name).await.into_keys().collect();
        let published = if self.settings.tf_download {
            self.index(request.distribution)
                .published()
                .await
                .map_err(|why| format!("The index is unreachable: {why}"))
        } else {
            Err("Downloads are off on this server".to_owned())
        };
        let fitting = installed
            .iter()
            .chain(published.as_deref().unwrap_or_default())
            .filter(|each| search.matches(each));
        match (
            if search.oldest {
                fitting.min()
            } else {
                fitting.max()
            },
            &published,
        ) {
            (Some(version), Ok(_)) => Ok((version.clone(), "release")),
            (Some(version), Err(_)) => Ok((version.clone(), "installed version")),
            (None, Ok(_)) => Err(no_fit("No published release fits.".to_owned())),
            (None, Err(why)) => Err(no_fit(format!("Installed: {}. {why}.", listed(&installed)))),
        }
    }
}

impl Search {
    fn matches(&self, version: &Version) -> bool {
        self.within.allows(version)
            && self
                .pattern
                .as_ref()
                .is_none_or(|pattern| pattern.is_match(&version.to_string()))
    }
}

fn read_wish(file: &LocatedConstraint) -> Result<Wish, Error> {
    let unreadable = || Error::VersionFile(file.clone());
    let text = file.constraint.trim();
    let within = |text: &str| {
        text.parse()
            .map(|within| Search {
                within,
                ..Search::default()
            })
            .map_err(|_| unreadable())
    };
    Ok(Wish::Search(
        match (text.to_ascii_lowercase().as_str(), parse_version(text)) {
            ("system", _) => return Ok(Wish::Nothing),
            ("latest" | "latest-allowed" | "latest-stable", _) => Search::default(),
            ("min-required", _) => Search {
                oldest: true,
                ..Search::default()
            },
            // To version managers, `1.5` is the newest 1.5.x.
            (_, Ok(version)) if version.pre.is_empty() && text.matches('.').count() < 2 => {
                within(&format!("~> {text}.0"))?
            }
            (_, Ok(version)) => return Ok(Wish::Exactly(version)),
            _ => match text.strip_prefix("latest:") {
                Some(pattern) => {
                    let pattern = RegexBuilder::new(pattern)
                        .size_limit(1 << 20)
                        .build()
                        .map_err(|_| unreadable())?;
                    Search {
                        pattern: Some(pattern),
                        ..Search::default()
                    }
                }
                None => within(text)?,
            },
        },
    ))
}
