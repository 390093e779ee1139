use super::*;

#[test]
fn a_commit_and_its_checkout_give_the_same_facts() {
    let repo = Repo::new(&[
        (
            "a b/main.tf",
            &(module("m", "../linked") + &local(r#"file("é.txt")"#)),
        ),
        ("a b/é.txt", "x"),
        ("a b/v.tf", "-> ../v.txt"),
        ("a b/.terraform/x/main.tf", ""),
        ("v.txt", &requires(">= 1")),
        ("linked", "-> m"),
        ("m/main.tf", RESOURCE),
    ]);
    let index = repo.at(&repo.commit(), &ParseCache::default());
    assert_eq!(projects(&index), projects(&repo.index()));
    let facts = index.facts(&project(&index, "a b"));
    assert_eq!((facts.version.required.len(), facts.modules.len()), (1, 1));
    assert_eq!(facts, repo.facts("a b"));
}

#[test]
fn a_second_commit_parses_only_what_is_new() {
    let repo = Repo::new(&[
        ("a/main.tf", &backend("a")),
        ("b/main.tf", &backend("b")),
        ("c/main.tf", &backend("c")),
    ]);
    let cache = ParseCache::default();
    repo.at(&repo.commit(), &cache);
    assert_eq!(cache.parsed(), 3);
    repo.write(&[("b/main.tf", &backend("new"))]);
    repo.at(&repo.commit(), &cache);
    assert_eq!(cache.parsed(), 4);
}

#[test]
fn a_link_out_of_the_tree_is_not_followed() {
    let outer = Repo::new(&[
        ("outside.tf", &requires("1")),
        ("repo/a/main.tf", ""),
        ("repo/a/up.tf", "-> ../../outside.tf"),
    ]);
    outer.write(&[(
        "repo/a/absolute.tf",
        &format!("-> {}/outside.tf", outer.path().display()),
    )]);
    let tree = Tree::from_dir(&outer.path().join("repo")).unwrap();
    let index = RepoIndex::new(tree, &ParseCache::default(), Options::default()).unwrap();
    assert_eq!(index.version(&project(&index, "a")).required, []);
}

#[test]
fn a_missing_object_is_an_error_and_not_an_empty_repository() {
    let repo = Repo::new(&[("a/main.tf", RESOURCE)]);
    let commit = repo.commit();
    let git_dir = repo.path().join(".git");
    assert!(Tree::from_git(&git_dir, &"0".repeat(40).parse().unwrap()).is_err());
    let blob = repo.git(&["rev-parse", "HEAD:a/main.tf"]);
    repo.remove(&format!(".git/objects/{}/{}", &blob[..2], &blob[2..]));
    let index = RepoIndex::new(
        Tree::from_git(&git_dir, &commit).unwrap(),
        &ParseCache::default(),
        Options::default(),
    );
    assert!(index.is_err_and(|error| error.to_string().contains("missing")));
}

#[test]
fn a_lock_file_counts_by_its_versions() {
    let lock = |version: &str, rest: &str| {
        format!("provider \"a/b/c\" {{\n  version = \"{version}\"\n{rest}}}\n")
    };
    let repo = Repo::new(&[
        ("a/main.tf", &local("file(\"./${var.x}\")")),
        ("a/.terraform.lock.hcl", &lock("1.0.0", "")),
    ]);
    let fingerprint = || {
        let tree = Tree::from_dir(repo.path()).unwrap();
        let index = RepoIndex::new(tree, &ParseCache::default(), Options::default()).unwrap();
        index.facts(&project(&index, "a")).fingerprint
    };
    let first = fingerprint();
    repo.write(&[("a/.terraform.lock.hcl", &lock("1.0.0", "hashes = []\n"))]);
    assert_eq!(fingerprint(), first);
    repo.write(&[("a/.terraform.lock.hcl", &lock("1.0.1", ""))]);
    assert_ne!(fingerprint(), first);
}
