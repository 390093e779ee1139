//! `--language` and `--language-config-file`. As in Atlantis, they cover results; notices and statuses stay English.

use std::collections::BTreeMap;

use landfall_core::{
    comment::CommandName,
    config::{ConfigError, yaml::Source},
};
use serde::Deserialize;

/// Formats the first text, or in Spanish the second. Side by side, neither is changed without the other.
macro_rules! say {
    ($reporter:expr, $english:literal, $spanish:literal $(, $($argument:tt)*)?) => {
        if $reporter.language.is_spanish {
            format!($spanish $(, $($argument)*)?)
        } else {
            format!($english $(, $($argument)*)?)
        }
    };
}
pub(crate) use say;

#[derive(Debug, Clone, Default)]
pub(crate) struct Language {
    pub is_spanish: bool,
    titles: BTreeMap<CommandName, String>,
    pull_request: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Catalog {
    command_titles: Option<BTreeMap<String, Option<String>>>,
    pull_request_label: Option<String>,
    #[serde(rename = "merge_request_label")]
    _merge_request_label: Option<String>,
}

impl Language {
    pub fn new(code: &str, catalog: Option<Source>) -> Result<Self, ConfigError> {
        let catalog: Catalog = catalog
            .map(|source| source.read())
            .transpose()?
            .flatten()
            .unwrap_or_default();
        let filled = |text: Option<String>| {
            text.map(|text| text.trim().to_owned())
                .filter(|text| !text.is_empty())
        };
        let titles = catalog.command_titles.into_iter().flatten();
        Ok(Self {
            is_spanish: code == "es",
            titles: titles
                .filter_map(|(name, title)| name.trim().parse().ok().zip(filled(title)))
                .collect(),
            pull_request: filled(catalog.pull_request_label),
        })
    }

    pub fn title(&self, command: CommandName) -> &str {
        let built_in = if self.is_spanish {
            spanish_title(command)
        } else {
            crate::title(command)
        };
        self.titles.get(&command).map_or(built_in, String::as_str)
    }

    pub fn pull_request(&self) -> &str {
        self.pull_request.as_deref().unwrap_or(if self.is_spanish {
            "solicitud de extracción"
        } else {
            "pull request"
        })
    }
}

fn spanish_title(command: CommandName) -> &'static str {
    match command {
        CommandName::Version => "Versión",
        CommandName::Plan => "Planificar",
        CommandName::Apply => "Aplicar",
        CommandName::Skip => "Omitir",
        CommandName::Unlock => "Desbloquear",
        CommandName::ApprovePolicies => "Aprobar políticas",
        CommandName::Cancel => "Cancelar",
        CommandName::Import => "Importar",
        CommandName::State => "Estado",
        CommandName::PolicyCheck => "Verificar políticas",
    }
}
