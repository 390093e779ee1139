use super::*;
use crate::first_touched;

/// Commits `vendor/lib` as a submodule at a commit of this digit, and `other` at one that stays.
fn at(repo: &Repo, digit: &str) -> Sha {
    let declared =
        "[submodule \"lib\"]\r\n\tpath = vendor/lib\r\n[submodule \"other\"]\r\n\tpath = other\r\n";
    repo.write(&[(".gitmodules", declared)]);
    repo.git(&["init", "-q"]);
    for (dir, digit) in [("vendor/lib", digit), ("other", "9")] {
        fs::create_dir_all(repo.path().join(dir)).unwrap();
        repo.git(&[
            "update-index",
            "--add",
            "--cacheinfo",
            &format!("160000,{},{dir}", digit.repeat(40)),
        ]);
    }
    repo.commit()
}

fn reached(index: &RepoIndex, changed: &str) -> usize {
    index
        .reached(&catalog(index), &owned(&[changed]))
        .unwrap()
        .len()
}

#[test]
fn moving_a_submodule_reaches_what_goes_into_it() {
    for (file, text, is_complete) in [
        ("a/main.tf", module("m", "../vendor/lib"), false),
        ("a/main.tf", module("m", "../vendor/lib/modules/x"), false),
        ("a/main.tf", module("m", "./linked/x"), false),
        (
            "a/main.tf",
            local(r#"templatefile("../vendor/lib/t", {})"#),
            false,
        ),
        ("a/main.tf", local(r#"file("../vendor/lib/x.json")"#), true),
        (
            "a/main.tf",
            local(r#"fileset("../vendor", "**/*.json")"#),
            true,
        ),
        (
            "a/main.tf",
            local(r#"fileset("../vendor/lib", "*.json")"#),
            true,
        ),
        (
            "a/main.tf",
            "data \"archive_file\" \"x\" {\n  source_dir = \"../vendor\"\n}\n".into(),
            true,
        ),
        (
            "a/terragrunt.hcl",
            "terraform {\n  source = \"../vendor/lib//x\"\n}\n".into(),
            false,
        ),
        (
            "a/terragrunt.hcl",
            "include {\n  path = \"../vendor/lib/root.hcl\"\n}\n".into(),
            false,
        ),
        (
            "atlantis.yaml",
            with_steps("", &["run: sh ../vendor/lib/run"]),
            false,
        ),
    ] {
        let repo = Repo::new(&[
            ("a/x.tf", ""),
            ("a/linked", "-> ../vendor/lib"),
            ("b/main.tf", ""),
            (file, &text),
        ]);
        let [before, after] =
            ["1", "2"].map(|digit| repo.at(&at(&repo, digit), &ParseCache::default()));
        let [old, new] = [&before, &after].map(|index| index.facts(&project(index, "a")));
        assert_eq!(
            [reached(&after, "vendor/lib"), reached(&after, "other")],
            [1, 0],
            "{text}"
        );
        assert_eq!(
            first_touched(&new.inputs, &owned(&["other", "vendor/lib"])),
            Some("vendor/lib"),
            "{text}"
        );
        assert_ne!(old.fingerprint, new.fingerprint, "{text}");
        assert_eq!(
            new.unknown_inputs.is_empty(),
            is_complete,
            "{text}: {:?}",
            new.unknown_inputs
        );
        let [old, new] = [&before, &after].map(|index| index.facts(&project(index, "b")));
        assert_eq!(old, new);
    }
}

#[test]
fn when_modified_plans_for_a_submodule_that_it_reaches_into() {
    for (pattern, count) in [
        ("../vendor/**/*.tf", 1),
        ("../vendor/lib/x/*.tf", 1),
        ("../vendor/lib", 1),
        ("*.tf", 0),
    ] {
        let yaml = format!(
            "version: 3\nprojects:\n- {{dir: a, autoplan: {{when_modified: ['{pattern}']}}}}\n"
        );
        let repo = Repo::new(&[
            ("atlantis.yaml", &yaml),
            ("a/main.tf", &module("m", "../vendor/lib/x")),
        ]);
        let index = repo.at(&at(&repo, "1"), &ParseCache::default());
        assert_eq!(
            [reached(&index, "vendor/lib"), reached(&index, "other")],
            [count, 0],
            "{pattern}"
        );
    }
}

#[test]
fn a_wider_pattern_does_not_hide_one_that_leads_into_a_submodule() {
    for inner in ["*.yaml", "**/*.tf", "x.yaml"] {
        let patterns = format!("['../*.tfvars', '../vendor/lib/{inner}']");
        let yaml = format!(
            "version: 3\nprojects:\n- {{dir: a, autoplan: {{when_modified: {patterns}}}}}\n"
        );
        let repo = Repo::new(&[("atlantis.yaml", &yaml), ("a/main.tf", "")]);
        let [before, after] =
            ["1", "2"].map(|digit| repo.at(&at(&repo, digit), &ParseCache::default()));
        assert_eq!(
            [reached(&after, "vendor/lib"), reached(&after, "other")],
            [1, 0],
            "{inner}"
        );
        let [old, new] = [&before, &after].map(|index| index.facts(&project(index, "a")));
        assert_ne!(old.fingerprint, new.fingerprint, "{inner}");
    }
}

#[test]
fn a_checkout_without_a_submodules_files_needs_its_commit() {
    let repo = Repo::new(&[("a/main.tf", &module("m", "../vendor/lib"))]);
    let commit = at(&repo, "1");
    assert_ne!(repo.facts("a").fingerprint, repo.facts("a").fingerprint);
    let listed = Tree::from_git(&repo.path().join(".git"), &commit).unwrap();
    let tree = Tree::from_dir(repo.path())
        .unwrap()
        .with_submodules_of(&listed);
    let [ours, theirs] = [tree, listed].map(|tree| {
        let index = RepoIndex::new(tree, &ParseCache::default(), Options::default()).unwrap();
        index.facts(&project(&index, "a"))
    });
    assert_eq!(
        (ours.fingerprint, ours.unknown_inputs),
        (theirs.fingerprint, theirs.unknown_inputs)
    );
}

#[test]
fn a_file_that_links_into_a_submodule_is_read_there_or_counts_as_unknown() {
    let main = "provider \"aws\" {}\nresource \"aws_vpc\" \"x\" { provider = aws.eu }\n";
    let repo = Repo::new(&[
        ("a/main.tf", main),
        ("a/common.tf", "-> ../vendor/lib/common.tf"),
    ]);
    let commit = at(&repo, "1");
    let index = repo.at(&commit, &ParseCache::default());
    let facts = index.facts(&project(&index, "a"));
    assert_eq!((facts.unknown_inputs.len(), facts.findings), (1, vec![]));
    let unread = index.unread_submodules(&catalog(&index), &[]);
    assert_eq!(unread, [("vendor/lib".to_owned(), "a".to_owned())]);

    let common = backend("a") + &local(r#"file("../data/x")"#);
    let lib = Repo::new(&[("common.tf", &common), ("example/main.tf", RESOURCE)]);
    let files = [(
        "vendor/lib".to_owned(),
        lib.path().join(".git"),
        lib.commit(),
    )];
    let tree = Tree::from_git(&repo.path().join(".git"), &commit).unwrap();
    let tree = tree.with_files_of(&files).unwrap();
    let index = RepoIndex::new(tree, &ParseCache::default(), Options::default()).unwrap();
    let facts = index.facts(&project(&index, "a"));
    assert!(facts.has_backend && facts.unknown_inputs.is_empty());
    assert_eq!(
        [reached(&index, "data/x"), reached(&index, "vendor/lib")],
        [1, 1]
    );
}

#[test]
fn a_commit_is_self_contained_without_submodules_and_lfs() {
    let is_self_contained = |repo: &Repo, commit: Sha| {
        let tree = Tree::from_git(&repo.path().join(".git"), &commit);
        tree.unwrap().is_self_contained()
    };
    for (file, text, expected) in [
        (".gitattributes", "*.tf text", true),
        ("a/b/.gitattributes", "*.zip filter=lfs", false),
        ("a/.terraform/.gitattributes", "*.zip filter=lfs", false),
    ] {
        let repo = Repo::new(&[(file, text)]);
        assert_eq!(is_self_contained(&repo, repo.commit()), expected, "{file}");
        assert!(!is_self_contained(&repo, at(&repo, "1")));
    }
}
