//! Texts that differ only in their values, as one text and a table.

use std::{collections::HashMap, sync::LazyLock};

use regex::Regex;

/// Beyond these, a table is harder to read than the texts.
const MOST_COLUMNS: usize = 30;
const LONGEST_VALUE: usize = 300;

static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:[^"\\\n]|\\.)*"|\[id=.*\]|\b(?:true|false|[0-9][\w.-]*)\b"#).expect("valid")
});

/// All that is no value.
pub(crate) fn skeleton(text: &str) -> Vec<&str> {
    VALUE.split(text).collect()
}

/// Stands in the text for the value in this column.
pub(crate) fn placeholder(column: usize) -> String {
    format!("‹{}›", column + 1)
}

#[derive(Debug, Default)]
pub(crate) struct Merged {
    pub text: String,
    /// Each has one value for each of the texts.
    pub columns: Vec<Vec<String>>,
}

impl Merged {
    /// `texts` have one skeleton. `None` where they are better read one by one.
    pub fn new(texts: &[&str]) -> Option<Self> {
        let values = |text| VALUE.find_iter(text).map(|it| it.as_str()).collect();
        let values: Vec<Vec<&str>> = texts.iter().copied().map(values).collect();
        let mut merged = Self::default();
        for (index, fixed) in skeleton(texts.first()?).into_iter().enumerate() {
            merged.text += fixed;
            let Some(first) = values[0].get(index) else {
                break;
            };
            if values.iter().all(|it| it[index] == *first) {
                merged.text += first;
                continue;
            }
            let column: Vec<_> = values.iter().map(|it| it[index].to_owned()).collect();
            let is_unfit = |it: &String| it.len() > LONGEST_VALUE || it.contains(char::is_control);
            if column.iter().any(is_unfit) {
                return None;
            }
            let known = merged.columns.iter().position(|it| *it == column);
            merged.text += &placeholder(known.unwrap_or(merged.columns.len()));
            merged.columns.extend(known.is_none().then_some(column));
            if merged.columns.len() > MOST_COLUMNS {
                return None;
            }
        }
        let is_ambiguous = !merged.columns.is_empty() && texts[0].contains('‹');
        (!is_ambiguous).then_some(merged)
    }

    /// For each column, the value that most of the texts have, if there is one.
    pub fn usual(&self) -> Vec<Option<&str>> {
        self.columns
            .iter()
            .map(|column| majority(column.iter().map(String::as_str)))
            .collect()
    }
}

/// What more than half of the items are, of at least three.
pub(crate) fn majority<T: Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = HashMap::new();
    items.for_each(|item| *counts.entry(item).or_insert(0) += 1);
    let total: usize = counts.values().sum();
    let mut counts = counts.into_iter();
    counts.find_map(|(item, count)| (total >= 3 && count * 2 > total).then_some(item))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_text_can_be_put_together_again() {
        let mut random = fastrand::Rng::with_seed(19);
        let fixed = [" = ", "\n", " -> ", "word ", "\"", "\\", "‹1›", " é ", "]"];
        let values = ["\"a\"", "\"b \\\" |\"", "1", "2.5", "true", "[id=x]"];
        let places = Regex::new("‹([0-9]+)›").unwrap();
        let mut merges = 0;
        for _ in 0..2000 {
            let frame: Vec<_> = (0..random.usize(..8))
                .map(|_| random.choice(fixed).unwrap())
                .collect();
            let mut fill = || -> String {
                let pairs = frame.iter().map(|it| [*it, random.choice(values).unwrap()]);
                pairs.flatten().collect()
            };
            let all: Vec<_> = (0..4).map(|_| fill()).collect();
            let mut texts: Vec<_> = all.iter().map(String::as_str).collect();
            texts.retain(|it| skeleton(it) == skeleton(&all[0]));
            let Some(merged) = Merged::new(&texts) else {
                continue;
            };
            merges += usize::from(!merged.columns.is_empty());
            for (row, text) in texts.iter().enumerate() {
                let again = places.replace_all(&merged.text, |place: &regex::Captures| {
                    let column = merged.columns.get(place[1].parse::<usize>().unwrap() - 1);
                    column.map_or(place[0].to_owned(), |it| it[row].clone())
                });
                assert_eq!(again, *text);
            }
        }
        assert!(merges > 300, "{merges}");
    }
}
