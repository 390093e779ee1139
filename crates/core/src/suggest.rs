//! "Did you mean …?"

/// The known word that `typed` is most likely a slip for.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed
        .chars()
        .take(100)
        .flat_map(char::to_lowercase)
        .collect();
    let scored = known.into_iter().map(|word| {
        (
            strsim::normalized_damerau_levenshtein(&typed, &word.to_lowercase()),
            word,
        )
    });
    scored
        .filter(|(score, _)| *score >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, word)| word)
}

/// Like [`closest`], for a word that may well be meant for something else.
pub fn near_miss<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    closest(typed, known).filter(|word| strsim::damerau_levenshtein(typed, word) <= 2)
}

/// A clause to append to an error, or nothing.
pub fn hint<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    closest(typed, known)
        .map(|word| format!("; did you mean `{word}`?"))
        .unwrap_or_default()
}
