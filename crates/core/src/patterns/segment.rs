//! A pattern for one name in a path.

use std::{ops::RangeInclusive, str::Chars};

#[derive(Debug, Clone)]
pub(super) enum Segment {
    Literal(String),
    Wild(Vec<Token>),
}

#[derive(Debug, Clone)]
pub(super) enum Token {
    Char(char),
    AnyChar,
    AnyRun,
    Class {
        negated: bool,
        ranges: Vec<RangeInclusive<char>>,
    },
}

impl Segment {
    pub fn new(pattern: &str) -> Result<Self, &'static str> {
        if !pattern.contains(['*', '?', '[', '\\']) {
            return Ok(Self::Literal(pattern.to_owned()));
        }
        let mut tokens = Vec::new();
        let mut chars = pattern.chars();
        while let Some(next) = chars.next() {
            tokens.push(match next {
                '*' => Token::AnyRun,
                '?' => Token::AnyChar,
                '[' => class(&mut chars).ok_or("a `[…]` is empty or left open")?,
                '\\' => Token::Char(chars.next().ok_or("nothing follows a backslash")?),
                _ => Token::Char(next),
            });
        }
        Ok(Self::Wild(tokens))
    }

    pub fn matches(&self, name: &str) -> bool {
        let (mut tokens, mut chars) = match self {
            Self::Literal(literal) => return literal == name,
            Self::Wild(tokens) => (tokens.iter(), name.chars()),
        };
        // Only the latest `*` is ever retried, which bounds the work.
        let mut retry = None;
        loop {
            let token = tokens.next();
            if let Some(Token::AnyRun) = token {
                retry = Some((tokens.clone(), chars.clone()));
                continue;
            }
            match (token, chars.next(), &mut retry) {
                (None, None, _) => return true,
                (Some(token), Some(next), _) if token.matches(next) => {}
                (_, Some(_), Some((later_tokens, later_chars))) => {
                    later_chars.next();
                    (tokens, chars) = (later_tokens.clone(), later_chars.clone());
                }
                _ => return false,
            }
        }
    }
}

impl Token {
    fn matches(&self, next: char) -> bool {
        match self {
            Self::Char(own) => *own == next,
            Self::AnyChar | Self::AnyRun => true,
            Self::Class { negated, ranges } => {
                ranges.iter().any(|range| range.contains(&next)) != *negated
            }
        }
    }
}

/// Reads what follows a `[`.
fn class(chars: &mut Chars) -> Option<Token> {
    fn skip(chars: &mut Chars, expected: char) -> bool {
        chars.as_str().starts_with(expected) && chars.next().is_some()
    }
    fn member(chars: &mut Chars) -> Option<char> {
        if skip(chars, '\\') {
            chars.next()
        } else {
            chars.next().filter(|next| *next != ']')
        }
    }
    let negated = skip(chars, '^');
    let mut ranges = Vec::new();
    while ranges.is_empty() || !skip(chars, ']') {
        let low = member(chars)?;
        ranges.push(
            low..=if skip(chars, '-') {
                member(chars)?
            } else {
                low
            },
        );
    }
    Some(Token::Class { negated, ranges })
}
