//! From hcl-edit's tree to ours.

use hcl_edit::{
    Span,
    expr::{Expression, ObjectKey, TraversalOperator},
    structure::{self, Structure},
    template::{Directive, Element, Strip, Template},
};

use super::{Block, Body, Entry, Expr, For, Lines, Step};

#[derive(Clone, Copy)]
pub struct Lowering<'a> {
    pub lines: &'a Lines,
    /// Where in the file the parsed text begins.
    pub offset: usize,
}

impl Lowering<'_> {
    fn line(self, item: &impl Span) -> usize {
        self.lines
            .at(self.offset + item.span().map_or(0, |span| span.start))
    }

    pub fn body(self, parsed: &structure::Body) -> Body {
        let mut body = Body::default();
        for item in parsed {
            match item {
                Structure::Attribute(attribute) => body.entries.push(Entry {
                    key: Expr::Text(attribute.key.as_str().to_owned()),
                    value: self.expr(&attribute.value),
                    line: self.line(&attribute.value),
                }),
                Structure::Block(block) => body.blocks.push(Block {
                    kind: block.ident.as_str().to_owned(),
                    labels: block
                        .labels
                        .iter()
                        .map(|label| label.as_str().to_owned())
                        .collect(),
                    body: self.body(&block.body),
                    line: self.line(block),
                }),
            }
        }
        body
    }

    fn all<'e>(self, items: impl IntoIterator<Item = &'e Expression>) -> Vec<Expr> {
        items.into_iter().map(|item| self.expr(item)).collect()
    }

    pub fn expr(self, parsed: &Expression) -> Expr {
        match parsed {
            Expression::Null(_) => Expr::Null,
            Expression::Bool(value) => Expr::Bool(*value.value()),
            Expression::Number(number) => Expr::Number(
                number
                    .as_repr()
                    .map_or_else(|| number.value().to_string(), |repr| (**repr).to_owned()),
            ),
            Expression::String(text) => Expr::Text(text.value().clone()),
            Expression::Array(items) => Expr::List(self.all(items)),
            Expression::Object(object) => {
                let entries = object.iter().map(|(key, value)| Entry {
                    key: match key {
                        ObjectKey::Ident(name) => Expr::Text(name.as_str().to_owned()),
                        ObjectKey::Expression(key) => self.expr(key),
                    },
                    value: self.expr(value.expr()),
                    line: self.line(value.expr()),
                });
                Expr::Object(entries.collect())
            }
            Expression::StringTemplate(template) => self.template(template),
            Expression::HeredocTemplate(heredoc) => self.template(&heredoc.template),
            Expression::Parenthesis(inner) => self.expr(inner.inner()),
            Expression::Variable(name) => Expr::Variable(name.as_str().to_owned()),
            Expression::Conditional(choice) => Expr::Operation(
                "?",
                self.all([&choice.cond_expr, &choice.true_expr, &choice.false_expr]),
            ),
            Expression::FuncCall(call) => {
                let name: Vec<_> = call
                    .name
                    .namespace
                    .iter()
                    .chain([&call.name.name])
                    .map(|it| it.as_str())
                    .collect();
                Expr::Call {
                    name: name.join("::"),
                    args: self.all(call.args.iter()),
                    expand: call.args.expand_final(),
                }
            }
            Expression::Traversal(traversal) => {
                let steps = traversal
                    .operators
                    .iter()
                    .map(|operator| match operator.value() {
                        TraversalOperator::GetAttr(name) => {
                            Step::Attribute(name.as_str().to_owned())
                        }
                        TraversalOperator::Index(index) => Step::Index(self.expr(index)),
                        TraversalOperator::LegacyIndex(index) => {
                            Step::Index(Expr::Number(index.value().to_string()))
                        }
                        TraversalOperator::AttrSplat(_) => Step::Splat { full: false },
                        TraversalOperator::FullSplat(_) => Step::Splat { full: true },
                    });
                Expr::Traversal(Box::new(self.expr(&traversal.expr)), steps.collect())
            }
            Expression::UnaryOp(op) => {
                Expr::Operation(op.operator.value().as_str(), self.all([&op.expr]))
            }
            Expression::BinaryOp(op) => Expr::Operation(
                op.operator.value().as_str(),
                self.all([&op.lhs_expr, &op.rhs_expr]),
            ),
            Expression::ForExpr(each) => Expr::For(Box::new(For {
                key_name: each
                    .intro
                    .key_var
                    .as_ref()
                    .map(|name| name.as_str().to_owned()),
                value_name: each.intro.value_var.as_str().to_owned(),
                collection: self.expr(&each.intro.collection_expr),
                key: each.key_expr.as_ref().map(|key| self.expr(key)),
                value: self.expr(&each.value_expr),
                grouping: each.grouping,
                condition: each
                    .cond
                    .as_ref()
                    .map(|condition| self.expr(&condition.expr)),
            })),
        }
    }

    pub fn template(self, template: &Template) -> Expr {
        let mut parts: Vec<_> = template
            .iter()
            .map(|element| self.element(element))
            .collect();
        if parts.len() == 1 {
            parts.remove(0)
        } else {
            Expr::Template(parts)
        }
    }

    fn element(self, element: &Element) -> Expr {
        match element {
            Element::Literal(text) => Expr::Text(text.value().clone()),
            Element::Interpolation(it) => stripped(&[it.strip], self.expr(&it.expr)),
            Element::Directive(directive) => match &**directive {
                Directive::If(it) => {
                    let otherwise = it.else_expr.as_ref();
                    let strips = [
                        it.if_expr.strip,
                        otherwise.map_or(Strip::None, |part| part.strip),
                        it.endif_expr.strip,
                    ];
                    let branch = |template| Expr::Template(vec![self.template(template)]);
                    let operands = vec![
                        self.expr(&it.if_expr.cond_expr),
                        branch(&it.if_expr.template),
                        otherwise.map_or(Expr::Text(String::new()), |part| branch(&part.template)),
                    ];
                    stripped(&strips, Expr::Operation("?", operands))
                }
                Directive::For(it) => {
                    let head = &it.for_expr;
                    let each = For {
                        key_name: head.key_var.as_ref().map(|name| name.as_str().to_owned()),
                        value_name: head.value_var.as_str().to_owned(),
                        collection: self.expr(&head.collection_expr),
                        key: None,
                        value: self.template(&head.template),
                        grouping: false,
                        condition: None,
                    };
                    let joined = Expr::Call {
                        name: "join".to_owned(),
                        args: vec![Expr::Text(String::new()), Expr::For(Box::new(each))],
                        expand: false,
                    };
                    stripped(&[head.strip, it.endfor_expr.strip], joined)
                }
            },
        }
    }
}

/// A `~` takes space from the text around it, which is not worked out here.
fn stripped(strips: &[Strip], expr: Expr) -> Expr {
    if strips.iter().all(|strip| *strip == Strip::None) {
        expr
    } else {
        Expr::Opaque(format!("{strips:?}"), vec![expr])
    }
}
