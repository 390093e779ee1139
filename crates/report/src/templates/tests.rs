use landfall_core::{comment::CommandName, settings::Settings};

use landfall_model::{Conclusion, DeletedProject, Failure, Note, Notice};

use super::*;
use crate::{Entry, Report, Reporter, tests::planned};

fn with_files(files: &[(&str, &str)], language: &str) -> Result<Reporter, SetupError> {
    let dir = tempfile::tempdir().unwrap();
    files
        .iter()
        .for_each(|(name, text)| fs::write(dir.path().join(name), text).unwrap());
    let mut settings = Settings::default();
    settings.comments.language = language.to_owned();
    settings.comments.markdown_template_overrides_dir = dir.path().to_owned();
    settings.comments.language_config_file =
        Some(dir.path().join("words.yaml")).filter(|path| path.exists());
    Reporter::new(&settings)
}

fn overriding(name: &str, body: &str) -> Reporter {
    with_files(
        &[(
            "mine.tmpl",
            &format!("{{{{ define \"{name}\" }}}}{body}{{{{ end }}}}"),
        )],
        "en",
    )
    .unwrap()
}

fn comment(reporter: &Reporter, command: CommandName, entries: Vec<Entry>) -> String {
    reporter.render(&Report::new(command, entries), None)
}

fn plan(reporter: &Reporter, dirs: &[&str]) -> String {
    comment(
        reporter,
        CommandName::Plan,
        dirs.iter()
            .map(|dir| planned(dir, "+ one", vec![]))
            .collect(),
    )
}

#[test]
fn an_override_replaces_its_own_part_alone() {
    let text = "\u{feff}{{ define \"singleProjectPlanSuccess\" -}}\r\n{{ $r := index .Results 0 -}}\r\n\
                {{ .Command | upper }} in {{ $r.RepoRelDir }}\r\n{{ $r.Rendered }}\r\n{{ template \"log\" . }}{{ end -}}\r\n";
    let own = with_files(&[("a.tmpl", text), ("notes.txt", "{{")], "en").unwrap();
    let stock = with_files(&[], "en").unwrap();
    assert!(plan(&own, &["a"]).starts_with("PLAN in a\n```diff\n+ one\n```"));
    assert_eq!(plan(&own, &["a", "b"]), plan(&stock, &["a", "b"]));
}

#[test]
fn overrides_and_built_in_templates_call_each_other() {
    let footer = plan(
        &overriding(
            "multiProjectPlanFooter",
            "{{ .NumPlansWithChanges }} to review",
        ),
        &["a", "b"],
    );
    assert!(
        footer.starts_with("Ran Plan for 2 projects:")
            && footer.contains("+ one")
            && footer.ends_with("2 to review\n")
    );
    let whole = overriding(
        "multiProjectPlan",
        "{{ template \"multiProjectHeader\" . }}{{ len .Results }} done",
    );
    assert!(plan(&whole, &["a", "b"]).ends_with("1. dir: `b` workspace: `default`\n\n2 done\n"));
    let applied = Entry::new(
        Default::default(),
        Conclusion::Succeeded {
            output: "line\n".repeat(20),
        },
    );
    let text = comment(
        &overriding("applyUnwrappedSuccess", "{{ .Output | trunc 2 }}!"),
        CommandName::Apply,
        vec![applied],
    );
    assert!(
        text.contains("<summary>Show Output</summary>\n\nli!\n</details>"),
        "{text}"
    );
    let notice = Notice::Failed(CommandName::Plan, Failure::Errored("no".into()));
    assert_eq!(
        overriding("unwrappedErr", "{{ .CommandName }}: {{ .Error }}").notice(&notice),
        "plan: no\n"
    );
}

#[test]
fn each_built_in_template_renders_and_each_name_is_reached() {
    let templates = Templates::parse(vec![]).unwrap();
    let stock = with_files(&[], "en").unwrap();
    let calls = trial::sample_calls(&stock);
    assert!(
        calls
            .iter()
            .all(|(name, data)| !templates.execute(name, data).unwrap().is_empty())
    );
    let names = templates
        .set
        .templates()
        .into_iter()
        .filter(|name| name.starts_with(char::is_alphabetic) && !name.contains('.'));
    let names: Vec<_> = names.collect();
    assert_eq!(names.len(), 40);
    for name in names {
        let own = Templates::parse(vec![(
            format!("{{{{ define \"{name}\" }}}}MINE{{{{ end }}}}"),
            "a.tmpl".into(),
        )])
        .unwrap();
        let mut touched = calls
            .iter()
            .filter(|(start, _)| own.touched.contains(start));
        assert!(
            touched.any(|(start, data)| own.execute(start, data).unwrap().contains("MINE")),
            "{name}"
        );
    }
}

#[test]
fn a_template_that_cannot_render_is_an_error_at_start() {
    for (body, expected) in [
        ("{{ if }}", "mine.tmpl:2:"),
        (
            "{{ if .PlanWasDeleted }}{{ uper . }}{{ end }}",
            "mine.tmpl:2: there is no function `uper`; did you mean `upper`?",
        ),
        (
            "{{ if .PlanWasDeleted }}{{ .LockUrl }}{{ end }}",
            "no field `LockUrl`; did you mean `LockURL`?",
        ),
        ("{{ template \"logs\" . }}", "no template `logs`"),
        ("{{ .Results }}", "`planSuccessWrapped` cannot be rendered"),
    ] {
        let text = format!("{{{{ define \"planSuccessWrapped\" }}}}\n{body}{{{{ end }}}}");
        let error = with_files(&[("mine.tmpl", &text)], "en")
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_template_loses_no_result_and_no_warning() {
    let failing = overriding(
        "planSuccessUnwrapped",
        "{{ if eq .TerraformOutput \"+ one\" }}{{ div 1 0 }}{{ end }}",
    );
    assert!(
        ["+ one", "`planSuccessUnwrapped` failed"]
            .iter()
            .all(|part| plan(&failing, &["a"]).contains(part))
    );

    let entry = Entry {
        notes: vec![Note::LocalState],
        ..planned("a", "x\n`````\n@all", vec![])
    };
    let text = comment(
        &overriding("planSuccessUnwrapped", "```\n{{ .TerraformOutput }}\n```"),
        CommandName::Plan,
        vec![entry],
    );
    assert!(
        text.contains("has no backend")
            && text.lines().filter(|line| line.starts_with("```")).count() == 2,
        "{text}"
    );

    let deleted = [DeletedProject {
        project: Default::default(),
        resources: vec![],
        moved_to: None,
    }];
    let report = Report {
        deleted: &deleted,
        ..Report::new(CommandName::Plan, vec![])
    };
    assert!(
        overriding("multiProjectPlan", "Done")
            .render(&report, None)
            .contains("deletes the project")
    );
}

#[test]
fn functions_take_their_arguments_in_sprigs_order() {
    for (expression, expected) in [
        (
            r#""two words" | title | trimPrefix "T" | trimSuffix "s" | replace " " "-""#,
            "wo-Word",
        ),
        (
            r#"list ("é1234" | trunc 2) ("1234" | trunc -2) (abbrev 5 "abcdefg") (substr 1 3 "abcd") | join ",""#,
            "é1,34,ab...,bc",
        ),
        (r#"regexReplaceAll "(a)b" "ab ab" "${1}c""#, "ac ac"),
        (r#"mustRegexFindAll "[0-9]+" "1 22 3" 2 | last"#, "22"),
        (
            r#"cat (add 1 2 "3") (sub 5 1) (max 1 7) ("" | default "x") (ternary "y" "n" false)"#,
            "6 4 7 x n",
        ),
        (
            r#"append (splitList "/" "b/a//b") "c" | compact | uniq | sortAlpha | toJson"#,
            r#"["a","b","c"]"#,
        ),
        (
            r#"cat (split "/" "a/b")._1 (get (dict "k" 1) "k") (has "a" (list "a")) (base "a/b") (contains "b" "abc")"#,
            "b 1 true b true",
        ),
        (r#""a\nb" | nindent 2 | quote"#, r#""\n  a\n  b""#),
        (r#"sha256sum "" | trunc 8"#, "e3b0c442"),
    ] {
        let template = Template::new("")
            .funcs(sprig::functions())
            .parse(&format!("{{{{ {expression} }}}}"))
            .unwrap();
        assert_eq!(
            template.execute_to_string(&gotmpl::Value::Nil).unwrap(),
            expected
        );
    }
}

#[test]
fn results_are_worded_in_the_chosen_language() {
    let spanish = plan(&with_files(&[], "ES-mx").unwrap(), &["a", "b"]);
    assert!(
        spanish.starts_with("Se ejecutó Planificar para 2 proyectos:")
            && spanish.contains("directorio: `a`")
    );
    assert!(
        ["To **", "Project", "comment", "dir:", "failed"]
            .iter()
            .all(|english| !spanish.contains(english)),
        "{spanish}"
    );
    let words = "pull_request_label: Antrag\ncommand_titles: {Plan: Planung, apply: ''}";
    let own = with_files(&[("words.yaml", words)], "de").unwrap();
    assert!(
        plan(&own, &["a"]).starts_with("Ran Planung for")
            && plan(&own, &["a"]).contains("this Antrag")
    );
    assert_eq!(own.title(CommandName::Apply), "Apply");
    assert!(
        with_files(&[("words.yaml", "command_title: {}")], "en")
            .unwrap_err()
            .to_string()
            .contains("`command_titles`?")
    );
}
