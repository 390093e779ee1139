use super::{versions::required, *};
use crate::{cache::on_deep_stack, syntax::Document};

const READ: &str = r#"file("${path.module}/data.txt")"#;

/// Checks that a file which holds `middle` still gives its constraint, its module and its read.
#[track_caller]
fn assert_survives(middle: &str, warnings: usize) {
    let text = format!("{}{middle}\n{}", module("m", "../m"), requires("1.5.7"));
    let repo = Repo::new(&[("a/main.tf", &text), ("m/main.tf", "")]);
    assert_eq!(
        required(&repo, "a"),
        [format!("a/main.tf:{} 1.5.7", text.lines().count() - 1)]
    );
    assert_eq!(
        [repo.reached(&["m/main.tf"]), repo.reached(&["a/data.txt"])],
        [["a"], ["a"]]
    );
    assert_eq!(
        repo.facts("a").findings.len(),
        warnings,
        "{:?}",
        repo.facts("a").findings
    );
}

#[test]
fn forms_that_the_parser_rejects_lose_nothing() {
    assert_survives(&local(&format!("{{ a = 1, a = {READ} }}")), 0);
    assert_survives(
        &local(&format!(
            "merge({{\n  a = \"}}\" # }}\n  a = <<-E\n  {{\n  E\n  b = {READ}\n}}, {{}})"
        )),
        0,
    );
    assert_survives(
        &local(&format!(
            "{{ for k in var.x : k => k == 1\n ? {READ}\n : 2 }}"
        )),
        0,
    );
    assert_survives(
        &format!("resource \"a\" \"b\" {{\n  \"quoted\" = 0xff, tags.Name = \"${{{READ}}}\"\n}}"),
        0,
    );
}

#[test]
fn a_broken_block_hides_no_other() {
    assert_survives(&format!("locals {{\n  a = {READ}\n  b = [1, \"open\n"), 1);
    assert_survives(&format!("<<<<<<< HEAD\n{}=======\n", local(READ)), 1);
}

#[test]
fn erb_hides_nothing() {
    assert_survives(
        &format!(
            "<% if x %>\nlocals {{\n  a = \"<%= f(\"x\") %>\"\n  b = <%= g(\n1) %>\n  c = {READ}\n}}\n<% end %>"
        ),
        0,
    );
}

#[test]
fn huge_and_deep_expressions_are_bounded() {
    let keys: String = (0..8_000)
        .map(|key| format!("key{key} = {key}\n"))
        .collect();
    assert_survives(&local(&format!("tomap({{\n{keys}z = {READ}\n}})")), 0);
    assert_survives(
        &(local(&("[".repeat(5_000) + &"]".repeat(5_000))) + &local(READ)),
        0,
    );
}

#[test]
fn a_file_that_says_nothing_is_taken_to_use_everything() {
    let repo = Repo::new(&[("a/main.tf.json", "{ not json"), ("b/main.tf", "")]);
    assert_eq!(repo.reached(&["b/main.tf"]), ["a", "b"]);
}

#[test]
fn cutting_a_file_up_gives_the_same_tree_as_parsing_it_whole() {
    let text = format!(
        "{}{}resource a \"b\" {{\n  /* x = {{ */ n {{ x = a ? \"${{\"}}\"}}\" : -1 }}\n  h = <<E\n}} ${{a}}\nE\n}}\n",
        backend("k"),
        local("[for a in b : { (a) = f(a...) } if a.*.b[0]] // }")
    );
    let tree = |text: &str| {
        on_deep_stack(|| serde_json::to_string(&Document::parse(text, false)).unwrap())
    };
    assert_eq!(
        tree(&format!("{text}# {}", "x".repeat(70_000))),
        tree(&text)
    );
}

#[test]
fn no_text_makes_the_parser_panic() {
    let pieces = [
        "{",
        "}",
        "[",
        "]",
        "(",
        ")",
        "\"",
        "${",
        "%{",
        "\\",
        "\n",
        "=",
        ":",
        ",",
        " ",
        "a",
        "é",
        "file(",
        "for ",
        "<<E\n",
        "E\n",
        "/*",
        "*/",
        "#",
        "<%",
        "%>",
        "locals {\n",
        "x = ",
        "1",
        "\u{1F600}",
    ];
    on_deep_stack(|| {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..3_000 {
            let text: String = (0..random.usize(..30))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let flaw = Document::parse(&text, false).flaw;
            assert!(
                flaw.is_none_or(|flaw| flaw.line <= text.lines().count() + 1),
                "{text:?}"
            );
        }
    });
}
