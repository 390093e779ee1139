use super::*;

fn dir(text: &str) -> RepoDir {
    text.parse().unwrap()
}

#[test]
fn file_patterns_follow_dockerignore_rules() {
    for (under, patterns, path, expected) in [
        ("a", "*.tf", "a/.hidden.tf", true),
        ("a", "*.tf", "a/sub/x.tf", false),
        ("a", "*.TF", "a/x.tf", false),
        ("a", " /x.tf ", "a/x.tf", true),
        ("a", "**/*.tf*", "a/x.tfvars", true),
        ("a", "**/*.tf*", "ab/x.tf", false),
        ("a", "**.tf", "a/b/c.tf", true),
        ("a", ".", "a/b/c", true),
        ("a", "../common", "common/deep/x.json", true),
        ("a", "../common;!../common/*.md", "common/x.md", false),
        ("a", "**;!*.md;README.md", "a/README.md", true),
        ("a", "../../a/x", "a/x", false),
        ("a", "", "a/x", false),
        ("a[1]", "*.tf", "a[1]/x.tf", true),
        (".", "v[0-9][^a-c]?.tf", "v1dé.tf", true),
        (".", "v[0-9][^a-c]?.tf", "v1bx.tf", false),
        (".", r"a\*", "ab", false),
        (".", "*.{tf,hcl}", "x.tf", false),
    ] {
        let list: Vec<_> = patterns.split(';').collect();
        assert_eq!(
            FilePatterns::under(&dir(under), &list)
                .unwrap()
                .matches(path),
            expected,
            "{patterns} on {path}"
        );
    }
}

#[test]
fn malformed_patterns_are_refused() {
    for pattern in ["[", "a[]", "[a-", "!", "a\\", "../[", &"a".repeat(2000)] {
        assert!(FilePatterns::new(&[pattern]).is_err(), "{pattern}");
    }
}

#[test]
fn many_stars_do_not_backtrack_without_end() {
    let patterns = FilePatterns::new(&["**/a/".repeat(100) + "b", "*a".repeat(100) + "b"]).unwrap();
    assert!(!patterns.matches(&"a/".repeat(1000)) && !patterns.matches(&"a".repeat(1000)));
}

#[test]
fn matching_agrees_with_a_regular_expression() {
    let names = [
        ("a", "a/"),
        ("ab", "ab/"),
        ("*", "[^/]*/"),
        ("*b", "[^/]*b/"),
        ("a*?", "a[^/]+/"),
        ("**", "([^/]+/)*"),
    ];
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..200 {
        let (globs, regexes): (Vec<_>, String) = (0..random.usize(1..5))
            .map(|_| random.choice(names).unwrap())
            .unzip();
        let patterns = FilePatterns::new(&[globs.join("/")]).unwrap();
        let regex = regex::Regex::new(&format!("^{regexes}")).unwrap();
        for _ in 0..30 {
            let path: Vec<_> = (0..random.usize(1..6))
                .map(|_| random.choice(["a", "b", "ab", "abb"]).unwrap())
                .collect();
            let path = path.join("/");
            assert_eq!(
                patterns.matches(&path),
                regex.is_match(&format!("{path}/")),
                "{globs:?} on {path}"
            );
        }
    }
}

#[test]
fn a_directory_glob_covers_the_whole_path() {
    for (glob, path, expected) in [
        ("a", "a/b", false),
        ("a/**", "a", true),
        ("a/**", "a/b/c", true),
        ("a/**", "ab", false),
        ("a/*", "a/b/c", false),
        ("./env/{dev,prod}/", "env/prod", true),
        ("**/test", "test", true),
        ("**", ".", true),
    ] {
        assert_eq!(
            DirGlob::new(glob).unwrap().matches(&dir(path)),
            expected,
            "{glob} on {path}"
        );
    }
}
