//! The names that a template uses, also in branches that a trial run does not take.

use std::collections::{BTreeMap, BTreeSet};

use gotmpl::parse::{Expr, ListNode, Node, PipeNode};

/// Each name has a line on which it stands.
#[derive(Default)]
pub(super) struct Mentions {
    pub templates: BTreeMap<String, usize>,
    pub functions: BTreeMap<String, usize>,
    pub fields: BTreeMap<String, usize>,
    pub strings: BTreeSet<String>,
}

impl Mentions {
    pub fn of(tree: &ListNode) -> Self {
        let mut mentions = Self::default();
        mentions.list(tree);
        mentions
    }

    fn list(&mut self, list: &ListNode) {
        for node in &list.nodes {
            match node {
                Node::List(list) => self.list(list),
                Node::Action(action) => self.pipe(&action.pipe),
                Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                    self.pipe(&branch.pipe);
                    [&branch.body]
                        .into_iter()
                        .chain(&branch.else_body)
                        .for_each(|body| self.list(body));
                }
                Node::Template(call) => {
                    self.templates.insert(call.name.to_string(), call.pos.line);
                    call.pipe.iter().for_each(|pipe| self.pipe(pipe));
                }
                Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => {}
            }
        }
    }

    fn pipe(&mut self, pipe: &PipeNode) {
        pipe.commands
            .iter()
            .flat_map(|command| &command.args)
            .for_each(|argument| self.expression(argument));
    }

    fn expression(&mut self, expression: &Expr) {
        if let Expr::Field(place, names)
        | Expr::Variable(place, _, names)
        | Expr::Chain(place, _, names) = expression
        {
            self.fields
                .extend(names.iter().map(|name| (name.to_string(), place.line)));
        }
        match expression {
            Expr::Identifier(place, name) => {
                self.functions.extend([(name.to_string(), place.line)])
            }
            Expr::String(_, text) => self.strings.extend([text.to_string()]),
            Expr::Pipe(_, pipe) => self.pipe(pipe),
            Expr::Chain(_, inner, _) => self.expression(inner),
            _ => {}
        }
    }
}
