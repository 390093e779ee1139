//! One small syntax tree for HCL and its JSON form. Serialised, it leaves out comments, layout and line numbers.

mod json;
mod native;
mod pieces;

use serde::Serialize;

/// Stands in for an ERB tag.
const ERB: &str = "__erb__";

#[derive(Debug, Default, Serialize)]
pub struct Document {
    pub body: Body,
    /// Set when part of the file could not be read. The rest is in `body`.
    pub flaw: Option<Flaw>,
    /// ERB tags were taken out.
    pub templated: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct Flaw {
    pub line: usize,
    pub message: String,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Body {
    pub entries: Vec<Entry>,
    pub blocks: Vec<Block>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Block {
    pub kind: String,
    pub labels: Vec<String>,
    pub body: Body,
    #[serde(skip)]
    pub line: usize,
}

/// An attribute of a block, or an item of an object.
#[derive(Debug, Clone, Serialize)]
pub struct Entry {
    pub key: Expr,
    pub value: Expr,
    #[serde(skip)]
    pub line: usize,
}

#[derive(Debug, Clone, Serialize)]
pub enum Expr {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    Template(Vec<Expr>),
    List(Vec<Expr>),
    Object(Vec<Entry>),
    Variable(String),
    Traversal(Box<Expr>, Vec<Step>),
    Call {
        name: String,
        args: Vec<Expr>,
        expand: bool,
    },
    /// With one operand or two, or `?` with three.
    Operation(&'static str, Vec<Expr>),
    For(Box<For>),
    /// Something that is never evaluated, and the expressions that are known to be inside it.
    Opaque(String, Vec<Expr>),
}

#[derive(Debug, Clone, Serialize)]
pub enum Step {
    Attribute(String),
    Index(Expr),
    Splat { full: bool },
}

#[derive(Debug, Clone, Serialize)]
pub struct For {
    pub key_name: Option<String>,
    pub value_name: String,
    pub collection: Expr,
    pub key: Option<Expr>,
    pub value: Expr,
    pub grouping: bool,
    pub condition: Option<Expr>,
}

impl Document {
    pub fn parse(text: &str, is_json: bool) -> Self {
        if is_json {
            json::parse(text)
        } else {
            pieces::parse(text)
        }
    }
}

/// Drops a byte-order mark and carriage returns, neither of which changes what a file means.
pub fn decode(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes)
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
}

impl Body {
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        find(&self.entries, name)
    }

    pub fn get(&self, name: &str) -> Option<&Expr> {
        self.entry(name).map(|entry| &entry.value)
    }

    pub fn blocks<'a>(&'a self, kind: &str) -> impl Iterator<Item = &'a Block> {
        self.blocks.iter().filter(move |block| block.kind == kind)
    }

    /// The attributes, with each nested block as one more whose value is an object.
    pub fn flattened(&self) -> Vec<Entry> {
        let nested = self.blocks.iter().map(|block| Entry {
            key: Expr::Text(block.kind.clone()),
            value: Expr::Object(block.body.flattened()),
            line: block.line,
        });
        self.entries.iter().cloned().chain(nested).collect()
    }
}

/// The last of that name, which is the one that counts in an object.
pub fn find<'a>(entries: &'a [Entry], name: &str) -> Option<&'a Entry> {
    entries.iter().rfind(|entry| entry.name() == name)
}

impl Block {
    pub fn label(&self, index: usize) -> &str {
        self.labels.get(index).map_or("", String::as_str)
    }
}

impl Entry {
    /// Empty when the key is computed.
    pub fn name(&self) -> &str {
        match &self.key {
            Expr::Text(name) => name,
            Expr::Null => "null",
            _ => "",
        }
    }
}

/// Whether Terraspace has yet to fill in part of this text.
pub fn has_erb(text: &str) -> bool {
    text.contains(ERB) || text.contains("<%")
}

impl Expr {
    pub fn unknown() -> Self {
        Self::Opaque(String::new(), Vec::new())
    }

    /// The text of a template file. `None` when it does not parse.
    pub fn template(text: &str) -> Option<Self> {
        let parsed = hcl_edit::parser::parse_template(text).ok()?;
        let lines = &Lines::new(text);
        Some(native::Lowering { lines, offset: 0 }.template(&parsed))
    }

    /// Whether this, or anything inside it, passes the test.
    pub fn any(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        let mut found = test(self);
        self.for_each_child(|child| found = found || child.any(test));
        found
    }

    /// The text of a literal string or number.
    pub fn literal(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Number(text) if !has_erb(text) => Some(text),
            _ => None,
        }
    }

    /// `a.b.c`, whether it is written bare or, as in JSON and old code, in quotes.
    pub fn dotted(&self) -> Option<String> {
        match self {
            Self::Text(name) | Self::Variable(name) if !has_erb(name) => Some(name.clone()),
            // There is a provider of that name.
            Self::Null => Some("null".to_owned()),
            Self::Traversal(root, steps) => {
                steps
                    .iter()
                    .try_fold(root.dotted()?, |path, step| match step {
                        Step::Attribute(name) => Some(format!("{path}.{name}")),
                        Step::Index(_) => Some(path),
                        Step::Splat { .. } => None,
                    })
            }
            _ => None,
        }
    }

    pub fn for_each_child<'a>(&'a self, mut visit: impl FnMut(&'a Expr)) {
        match self {
            Self::Null | Self::Bool(_) | Self::Number(_) | Self::Text(_) | Self::Variable(_) => {}
            Self::Template(items)
            | Self::List(items)
            | Self::Call { args: items, .. }
            | Self::Operation(_, items)
            | Self::Opaque(_, items) => items.iter().for_each(visit),
            Self::Object(entries) => entries
                .iter()
                .flat_map(|entry| [&entry.key, &entry.value])
                .for_each(visit),
            Self::Traversal(root, steps) => {
                visit(root);
                for step in steps {
                    if let Step::Index(index) = step {
                        visit(index);
                    }
                }
            }
            Self::For(each) => {
                [&each.collection, &each.value]
                    .into_iter()
                    .chain(&each.key)
                    .chain(&each.condition)
                    .for_each(visit);
            }
        }
    }
}

/// Turns offsets into line numbers.
struct Lines(Vec<usize>);

impl Lines {
    fn new(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|&newline| newline < offset) + 1
    }
}
