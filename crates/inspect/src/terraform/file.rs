//! What one configuration file declares. It depends on the file's bytes alone, so it can be cached.

use std::fmt;

use crate::{
    cache::{Content, Syntax},
    syntax::{Block, Body, Document, Entry, Expr, Flaw, Step, find},
};

#[derive(Default)]
pub struct ConfigFile {
    pub required_versions: Vec<Constraint>,
    pub requirements: Vec<Requirement>,
    pub has_required_providers: bool,
    pub backend: Option<Backend>,
    pub calls: Vec<ModuleCall>,
    pub providers: Vec<ProviderBlock>,
    pub resources: Vec<Resource>,
    /// The arguments of each `terraform_remote_state`.
    pub remote_states: Vec<Vec<Entry>>,
    pub locals: Vec<Entry>,
    /// Of variables.
    pub defaults: Vec<Entry>,
    pub reads: Vec<Read>,
    /// The `from` of each `moved` block.
    pub moved: Vec<String>,
    pub flaw: Option<Flaw>,
    /// Nothing is known of it, so it may use anything.
    pub is_unread: bool,
}

#[derive(Clone)]
pub struct Constraint {
    pub text: String,
    pub line: usize,
}

/// An entry of `required_providers`.
pub struct Requirement {
    pub name: String,
    pub source: Option<String>,
    pub version: Option<Constraint>,
    /// `configuration_aliases`.
    pub aliases: Vec<ProviderRef>,
    pub line: usize,
}

/// A `backend` or `cloud` block.
pub struct Backend {
    pub kind: String,
    pub settings: Vec<Entry>,
}

pub struct ModuleCall {
    pub name: String,
    pub source: Option<Expr>,
    pub providers: Option<Vec<Passed>>,
    pub line: usize,
}

/// An entry of a module call's `providers`.
pub struct Passed {
    pub inside: ProviderRef,
    pub outside: ProviderRef,
    pub line: usize,
}

pub struct ProviderBlock {
    pub provider: ProviderRef,
    /// A block with no settings stands in for a configuration that the caller passes, if it passes one.
    pub is_empty: bool,
    pub version: Option<Constraint>,
    pub line: usize,
}

pub struct Resource {
    pub address: String,
    pub is_managed: bool,
    pub provider: ProviderRef,
    pub names_provider: bool,
    pub line: usize,
}

/// `aws` or `aws.west`, by the module's local name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProviderRef {
    pub name: String,
    pub alias: Option<String>,
}

pub enum Read {
    Path(Expr),
    /// `fileset`.
    Set(Expr, Expr),
    /// A value that looks like a path, and that a provider, a script or a module may well read.
    Mention(Expr),
}

impl ProviderRef {
    fn parse(expr: &Expr) -> Option<Self> {
        let dotted = expr.dotted()?;
        let (name, alias) = dotted
            .split_once('.')
            .map_or((&*dotted, None), |(name, alias)| (name, Some(alias)));
        Some(Self {
            name: name.to_owned(),
            alias: alias.map(str::to_owned),
        })
    }
}

impl fmt::Display for ProviderRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.alias
            .iter()
            .try_for_each(|alias| write!(f, ".{alias}"))
    }
}

impl Constraint {
    fn new(entry: Option<&Entry>) -> Option<Self> {
        Some(Self {
            text: entry?.value.literal()?.to_owned(),
            line: entry?.line,
        })
    }
}

impl Content for ConfigFile {
    fn parse(bytes: Option<&[u8]>, syntax: Syntax) -> Self {
        let Document { body, flaw, .. } = Content::parse(bytes, syntax);
        let is_unread =
            flaw.is_some() && body.blocks.is_empty() && (bytes.is_none() || syntax == Syntax::Json);
        let mut file = Self {
            flaw,
            is_unread,
            ..Self::default()
        };
        for block in body.blocks {
            file.find_reads(&block.body, &block);
            file.declare(block);
        }
        file
    }
}

impl ConfigFile {
    fn declare(&mut self, block: Block) {
        let body = &block.body;
        let line = block.line;
        let name = block.label(0).to_owned();
        match block.kind.as_str() {
            "terraform" => self.declare_settings(body),
            "module" => {
                let providers = match body.get("providers") {
                    Some(Expr::Object(entries)) => {
                        Some(entries.iter().filter_map(Passed::new).collect())
                    }
                    _ => None,
                };
                self.calls.push(ModuleCall {
                    name,
                    source: body.get("source").cloned(),
                    providers,
                    line,
                });
            }
            "provider" => self.providers.push(ProviderBlock {
                provider: ProviderRef {
                    name,
                    alias: body.get("alias").and_then(Expr::literal).map(str::to_owned),
                },
                is_empty: body.blocks.is_empty()
                    && body
                        .entries
                        .iter()
                        .all(|it| matches!(it.name(), "alias" | "version")),
                version: Constraint::new(body.entry("version")),
                line,
            }),
            "resource" | "data" | "ephemeral" => self.declare_resource(&block),
            "check" => body
                .blocks("data")
                .for_each(|data| self.declare_resource(data)),
            "locals" => self.locals.extend(block.body.entries),
            "variable" => {
                let default = body.get("default").cloned();
                self.defaults.extend(default.map(|value| Entry {
                    key: Expr::Text(name),
                    value,
                    line,
                }));
            }
            "moved" => self.moved.extend(body.get("from").and_then(Expr::dotted)),
            _ => {}
        }
    }

    fn declare_settings(&mut self, body: &Body) {
        self.required_versions
            .extend(Constraint::new(body.entry("required_version")));
        for block in &body.blocks {
            let backend = |kind: &str| {
                Some(Backend {
                    kind: kind.to_owned(),
                    settings: block.body.flattened(),
                })
            };
            match block.kind.as_str() {
                "backend" => self.backend = backend(block.label(0)),
                "cloud" => self.backend = backend(Backend::CLOUD),
                "required_providers" => {
                    self.has_required_providers = true;
                    self.requirements
                        .extend(block.body.entries.iter().filter_map(Requirement::new));
                }
                _ => {}
            }
        }
    }

    fn declare_resource(&mut self, block: &Block) {
        let kind = block.label(0);
        let is_managed = block.kind == "resource";
        if kind == "terraform_remote_state" {
            self.remote_states.push(block.body.flattened());
        }
        let named = block.body.get("provider").and_then(ProviderRef::parse);
        let implied = || ProviderRef {
            name: kind.split('_').next().unwrap_or(kind).to_owned(),
            alias: None,
        };
        let address = format!("{kind}.{}", block.label(1));
        self.resources.push(Resource {
            address: if is_managed {
                address
            } else {
                format!("{}.{address}", block.kind)
            },
            is_managed,
            names_provider: named.is_some(),
            provider: named.unwrap_or_else(implied),
            line: block.line,
        });
    }

    fn find_reads(&mut self, body: &Body, top: &Block) {
        for entry in &body.entries {
            let is_written = entry.name() == "output_path"
                || (top.kind == "resource"
                    && top.label(0).starts_with("local_")
                    && entry.name() == "filename");
            let may_be_read = !is_written
                && matches!(
                    top.kind.as_str(),
                    "resource" | "data" | "module" | "provider"
                );
            match (entry.name(), &entry.value) {
                ("source" | "version", _) if top.kind == "module" => {}
                ("source_dir" | "source_file" | "source_path" | "filename" | "chart", path)
                    if may_be_read =>
                {
                    self.reads.push(Read::Mention(path.clone()));
                }
                (_, Expr::Text(text)) if top.kind == "module" && looks_like_file(text) => {
                    self.reads.push(Read::Mention(entry.value.clone()));
                }
                _ => {}
            }
            self.find_calls(&entry.value, may_be_read);
        }
        body.blocks
            .iter()
            .for_each(|block| self.find_reads(&block.body, top));
    }

    fn find_calls(&mut self, expr: &Expr, mut with_mentions: bool) {
        match expr {
            Expr::Call { name, args, .. } => {
                match (name.trim_start_matches("core::"), args.as_slice()) {
                    ("fileset", [dir, pattern]) => {
                        self.reads.push(Read::Set(dir.clone(), pattern.clone()));
                        with_mentions = false;
                    }
                    (name, [path, ..]) if name.starts_with("file") || name == "templatefile" => {
                        self.reads.push(Read::Path(path.clone()));
                        with_mentions = false;
                    }
                    _ => {}
                }
            }
            Expr::Template(parts) if with_mentions => self.find_mentions(parts),
            _ => {}
        }
        expr.for_each_child(|child| self.find_calls(child, with_mentions));
    }

    /// Each `${path.module}/word` in a string, which may be a whole command line.
    fn find_mentions(&mut self, parts: &[Expr]) {
        for (index, pair) in parts.windows(2).enumerate() {
            let [anchor @ Expr::Traversal(root, steps), Expr::Text(text)] = pair else {
                continue;
            };
            if matches!((&**root, steps.as_slice()), (Expr::Variable(root), [Step::Attribute(_)]) if root == "path")
            {
                let word = text
                    .split([' ', '\n', '"', '\'', ';'])
                    .next()
                    .unwrap_or_default();
                let mut mention = vec![anchor.clone(), Expr::Text(word.to_owned())];
                if word == text && index + 2 < parts.len() {
                    mention.push(Expr::Opaque(String::new(), Vec::new()));
                }
                self.reads.push(Read::Mention(Expr::Template(mention)));
            }
        }
    }
}

fn looks_like_file(text: &str) -> bool {
    let ending = text.rsplit_once('.').map_or("", |(_, ending)| ending);
    text.len() < 256
        && !text.contains([' ', '\n', ':'])
        && ending.starts_with(|c: char| c.is_ascii_alphabetic())
}

impl Backend {
    pub const CLOUD: &str = "cloud";
}

impl Passed {
    fn new(entry: &Entry) -> Option<Self> {
        Some(Self {
            inside: ProviderRef::parse(&entry.key)?,
            outside: ProviderRef::parse(&entry.value)?,
            line: entry.line,
        })
    }
}

impl Requirement {
    fn new(entry: &Entry) -> Option<Self> {
        let name = entry.name().to_owned();
        let line = entry.line;
        let Expr::Object(fields) = &entry.value else {
            return Some(Self {
                name,
                source: None,
                version: Constraint::new(Some(entry)),
                aliases: vec![],
                line,
            });
        };
        let aliases = match find(fields, "configuration_aliases").map(|aliases| &aliases.value) {
            Some(Expr::List(aliases)) => aliases.iter().filter_map(ProviderRef::parse).collect(),
            _ => Vec::new(),
        };
        let source = match find(fields, "source") {
            Some(source) => Some(source.value.literal()?.to_owned()),
            None => None,
        };
        Some(Self {
            name,
            source,
            version: Constraint::new(find(fields, "version")),
            aliases,
            line,
        })
    }
}
