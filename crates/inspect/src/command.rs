//! The files and directories that the words of a command name. Nothing is run, so this is never all that it reads.

use std::{collections::HashSet, mem, sync::LazyLock};

use landfall_core::inputs::{Inputs, Watch};
use regex::{Captures, Regex};

use crate::{
    ParseCache, Tree,
    cache::{Content, Files, Syntax},
    eval::{self, HOLE, Machine, Value},
    inputs::{Named, watch_path},
    path,
    syntax::decode,
};

/// Of quotes and substitutions, each of which may hold a command again.
const MAX_NESTING: usize = 4;
const MAX_SCRIPT_BYTES: usize = 256 << 10;
const MAX_SCRIPTS: usize = 32;
/// How many directories a command is thought to run in.
const MAX_DIRS: usize = 8;
const MAX_WORD_BYTES: usize = 4096;

/// Simple commands, as words that have lost their quotes and still have their variables.
#[derive(Debug, Default, Clone)]
pub struct Commands(pub Vec<Vec<String>>);

impl Commands {
    pub fn parse(line: &str) -> Self {
        let mut commands = Self::default();
        commands.split(line, 0);
        commands
    }

    /// What follows runs in that directory.
    pub fn enter(&mut self, dir: &str) {
        self.0.push(vec!["cd".to_owned(), dir.to_owned()]);
    }

    /// Adds a command line, a program with its arguments, or a map of these.
    pub fn add(&mut self, value: &Value, machine: &Machine) {
        let mut pending = vec![value];
        while let Some(value) = pending.pop() {
            if machine.spend(1 + value.weight()).is_none() {
                return;
            }
            match value {
                Value::List(items) => pending.extend(items.iter().rev()),
                Value::Map(map) => pending.extend(map.values()),
                Value::Text(_) | Value::Unknown(_) => {
                    let text = value.sketch();
                    // It may be one argument, spaces and all.
                    self.0.push(vec![String::new(), text.to_string()]);
                    self.split(&text, 0);
                    pending.extend(value.cases().iter().filter(|_| value.cases().len() > 1));
                }
                _ => {}
            }
        }
    }

    fn split(&mut self, line: &str, depth: usize) {
        let mut words = Vec::new();
        let mut word = String::new();
        let mut quote = None;
        let mut rest = line;
        while let Some(c) = rest.chars().next() {
            rest = &rest[c.len_utf8()..];
            match (c, quote) {
                ('\\', None | Some('"')) => {
                    let mut chars = rest.chars();
                    word.extend(chars.next().filter(|next| *next != '\n'));
                    rest = chars.as_str();
                }
                ('$' | '`', None | Some('"')) if c == '`' || rest.starts_with('(') => {
                    let inner;
                    (inner, rest) = substitution(c, rest);
                    match inner.trim() {
                        "pwd" => word.push('.'),
                        "git rev-parse --show-toplevel" => word.push_str(eval::CHECKOUT),
                        _ => word.push(HOLE),
                    }
                    if depth < MAX_NESTING {
                        self.split(inner, depth + 1);
                    }
                }
                ('"' | '\'', None) => quote = Some(c),
                _ if quote == Some(c) => quote = None,
                ('#', None) if word.is_empty() => {
                    rest = &rest[rest.find('\n').unwrap_or(rest.len())..]
                }
                (' ' | '\t' | '\r' | '<' | '>', None) => words.push(mem::take(&mut word)),
                ('\n' | ';' | '&' | '|' | '(' | ')', None) => {
                    words.push(mem::take(&mut word));
                    self.end(mem::take(&mut words), depth);
                }
                _ => word.push(c),
            }
        }
        words.push(word);
        self.end(words, depth);
    }

    fn end(&mut self, mut words: Vec<String>, depth: usize) {
        words.retain(|word| !word.is_empty());
        // As after `sh -c`.
        let is_line = |word: &&String| depth < MAX_NESTING && word.contains([' ', '\n', ';']);
        let lines: Vec<_> = words.iter().filter(is_line).cloned().collect();
        self.0.extend((!words.is_empty()).then_some(words));
        lines.iter().for_each(|line| self.split(line, depth + 1));
    }
}

/// What is inside `$(…)` or backticks, and what follows.
fn substitution(opening: char, text: &str) -> (&str, &str) {
    if opening == '`' {
        return text.split_once('`').unwrap_or((text, ""));
    }
    let mut depth = 0;
    let end = text.find(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    });
    end.map_or((&text[1..], ""), |end| (&text[1..end], &text[end + 1..]))
}

/// Fills in `$NAME` and `${NAME}`, with a hole for each that is not known.
pub fn expand(word: &str, variable: &dyn Fn(&str) -> Option<String>) -> String {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\$(?:\{([^}]*)\}|([A-Za-z0-9_]+))").expect("a valid pattern")
    });
    if !word.contains('$') {
        return word.to_owned();
    }
    let mut room = MAX_WORD_BYTES;
    let value = |found: &Captures| {
        let value = variable(found.extract::<1>().1[0]).filter(|value| value.len() <= room);
        room -= value.as_ref().map_or(0, String::len);
        value.unwrap_or_else(|| HOLE.into())
    };
    VARIABLE.replace_all(word, value).into_owned()
}

/// A file's commands if it is a shell script.
struct ShellScript {
    all: Commands,
    /// Less the words that could only be a path by chance.
    commands: Commands,
    has_shebang: bool,
}

impl Content for ShellScript {
    fn parse(bytes: Option<&[u8]>, _: Syntax) -> Self {
        let text = decode(
            bytes
                .filter(|it| it.len() <= MAX_SCRIPT_BYTES)
                .unwrap_or_default(),
        );
        let first = text.lines().next().unwrap_or_default();
        let all = Commands::parse(&text);
        let mut commands = all.clone();
        for words in &mut commands.0 {
            if !changes_dir(words) {
                words.retain(|word| word.contains(['/', '.']));
                words.insert(0, String::new());
            }
        }
        commands.0.retain(|words| words.len() > 1);
        Self {
            all,
            commands,
            has_shebang: first.starts_with("#!") && first.split(' ').any(|it| it.ends_with("sh")),
        }
    }
}

fn changes_dir(words: &[String]) -> bool {
    let mut words = words.iter().map(String::as_str);
    let first = words.find(|word| !matches!(*word, "then" | "else" | "do" | "{"));
    matches!(first, Some("cd" | "pushd"))
}

/// What the commands of hooks name. They run at the top of the checkout.
pub fn named_by_hooks(tree: Tree, cache: &ParseCache, commands: &[String]) -> Inputs {
    let files = Files {
        tree,
        cache: cache.clone(),
    };
    let machine = Machine::new();
    let variable = |name: &str| (name == "DIR").then(|| eval::CHECKOUT.to_owned());
    let mut shell = Shell::new(&files, &machine, &[""]).with_variables(&variable);
    // A word that matches by chance costs only a wait here, and plans nothing.
    shell.takes_all_words = true;
    let mut watches = Vec::new();
    for command in commands {
        machine.start();
        shell.watch(&Commands::parse(command), &[""], &mut watches);
    }
    Inputs(watches)
}

pub struct Shell<'a> {
    files: &'a Files,
    machine: &'a Machine,
    /// These directories and those above them are places to work in. As inputs they would catch every change.
    homes: &'a [&'a str],
    variable: &'a dyn Fn(&str) -> Option<String>,
    scripts: HashSet<String>,
    /// Any word of a script may be a path, such as `src`.
    takes_all_words: bool,
}

impl<'a> Shell<'a> {
    pub fn new(files: &'a Files, machine: &'a Machine, homes: &'a [&'a str]) -> Self {
        Self {
            files,
            machine,
            homes,
            variable: &|_| None,
            scripts: HashSet::new(),
            takes_all_words: false,
        }
    }

    pub fn with_variables(self, variable: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self { variable, ..self }
    }

    /// Watches what commands name when they start in `dirs`, and what the shell scripts among that name in turn.
    pub fn watch(&mut self, commands: &Commands, dirs: &[&str], watches: &mut Vec<Watch>) {
        let dirs = dirs.iter().map(|dir| (*dir).to_owned()).collect();
        self.run(commands, dirs, None, watches);
    }

    /// Subshells and conditions are not told apart, so every directory that was entered stays possible.
    fn run(
        &mut self,
        commands: &Commands,
        mut dirs: Vec<String>,
        script: Option<&str>,
        watches: &mut Vec<Watch>,
    ) {
        for words in &commands.0 {
            let mut entered = Vec::new();
            for (index, word) in words.iter().enumerate() {
                // A program without a slash is found on `PATH`.
                let is_program = index == 0 && !word.contains(['/', '=', '$']);
                if is_program || word.len() > MAX_WORD_BYTES {
                    continue;
                }
                if self.machine.spend(dirs.len() + word.len() / 8).is_none() {
                    return;
                }
                let variable = |name: &str| {
                    (name == "PWD")
                        .then(|| ".".to_owned())
                        .or_else(|| (self.variable)(name))
                };
                let mut word = expand(word, &variable);
                // A script finds its neighbours by `$(dirname "$0")`, or by a variable that holds that.
                if let (Some(script), Some(rest)) = (script, word.strip_prefix(HOLE))
                    && (rest.is_empty() || rest.starts_with('/'))
                {
                    if rest.is_empty() {
                        entered.extend(changes_dir(words).then(|| path::parent(script).to_owned()));
                        continue;
                    }
                    word = format!("{}/{}{rest}", eval::CHECKOUT, path::parent(script));
                }
                if changes_dir(words) {
                    let targets = dirs.iter().filter_map(|dir| eval::locate(dir, &word));
                    entered.extend(targets.filter(|dir| self.files.tree.is_dir(dir)));
                }
                // `-f=x`, `NAME=x`, `file://x`, `@x` and `x:/in/container`.
                let parts = word
                    .split(['=', ':', ',', '@'])
                    .filter(|part| part.len() < word.len());
                let parts = parts.map(|part| part.strip_prefix("//").unwrap_or(part));
                for part in parts.chain([&*word]).filter(|part| !part.is_empty()) {
                    dirs.iter()
                        .for_each(|dir| self.word(part, dir, &dirs, watches));
                }
            }
            for dir in entered {
                if dirs.len() < MAX_DIRS && !dirs.contains(&dir) {
                    dirs.push(dir);
                }
            }
        }
    }

    fn word(&mut self, word: &str, dir: &str, dirs: &[String], watches: &mut Vec<Watch>) {
        let tree = &self.files.tree;
        let open = word.find([HOLE, '*', '?']);
        let known = match open {
            Some(open) => word[..open].rfind('/').map_or("", |slash| &word[..=slash]),
            None => word,
        };
        let Some(named) = eval::locate(dir, known) else {
            return;
        };
        let Some(real) = tree.resolve(&named).map(|found| found.path) else {
            return;
        };
        let is_home = self.homes.iter().any(|home| path::is_within(home, &real));
        if open.is_some() && !word.starts_with(HOLE) {
            let pattern = word[known.len()..].replace(HOLE, "*");
            let is_narrow = !is_home || pattern.contains(char::is_alphanumeric);
            if is_narrow
                && word.contains(['/', '.'])
                && !pattern.contains([' ', '[', '\\'])
                && !pattern.contains("..")
            {
                let all = Named::set(&eval::absolute(&named), &Value::text(pattern));
                all.iter().for_each(|named| named.watch(tree, dir, watches));
            }
            return;
        }
        // One that is not there may be what the change has deleted.
        let is_path = tree.kind(&real).is_some()
            || tree.absent_submodule(&real).is_some()
            || (!word.contains([' ', '\n'])
                && (word.starts_with('.') || !eval::is_portable(word) || word.ends_with(".sh")));
        if open.is_some() || is_home || !is_path {
            return;
        }
        watch_path(tree, &named, watches);
        let is_named_so = real.ends_with(".sh") || real.ends_with(".bash");
        if (is_named_so || !path::name(&real).contains('.'))
            && self.scripts.len() < MAX_SCRIPTS
            && !self.scripts.contains(&real)
            && let Some(script) = self.files.load::<ShellScript>(&real)
            && (is_named_so || script.has_shebang)
        {
            self.scripts.insert(real.clone());
            let commands = if self.takes_all_words {
                &script.all
            } else {
                &script.commands
            };
            self.run(commands, dirs.to_vec(), Some(&real), watches);
        }
    }
}
