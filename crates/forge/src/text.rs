//! Fitting text to what a host takes.

use ring::digest;

/// Atlantis starts a folded comment with this too, so its comments are not folded twice.
const FOLDED: &str = "<!--- +-Superseded Command-+ --->";

/// A credential without what an editor or `echo` leaves around it.
pub fn trimmed(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

/// For a host that cannot hide a comment. `None` if it is folded already.
pub fn folded(body: &str) -> Option<String> {
    (!body.starts_with(FOLDED)).then(|| {
        format!("{FOLDED}\n<details><summary>Superseded</summary>\n\n{body}\n\n</details>\n")
    })
}

/// Whether a status is of the server whose `--vcs-status-name` is one of `names`.
pub fn is_status_of<'a>(context: &str, names: impl IntoIterator<Item = &'a str>) -> bool {
    names.into_iter().any(|name| {
        context
            .strip_prefix(name)
            .is_some_and(|rest| rest.starts_with('/'))
    })
}

/// A digest keeps two long contexts apart.
pub fn fit_context(context: &str) -> String {
    let digest = digest::digest(&digest::SHA256, context.as_bytes());
    fit(
        context,
        255,
        &format!("...{}", hex::encode(&digest.as_ref()[..6])),
    )
}

/// Makes text acceptable in a status, which has a limit and cannot hold four-byte characters. Text that had to be
/// changed gets `ending`.
pub fn fit(text: &str, limit: usize, ending: &str) -> String {
    let storable = |c: &char| c.len_utf8() < 4;
    if text.chars().count() <= limit && text.chars().all(|c| storable(&c)) {
        return text.to_owned();
    }
    text.chars()
        .filter(storable)
        .take(limit - ending.len())
        .chain(ending.chars())
        .collect()
}
