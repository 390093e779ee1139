use landfall_core::{ProjectId, comment::Target};

use super::*;

fn library() -> Repo {
    Repo::new(&[
        ("prod/main.tf", &module("outer", "../lib/outer")),
        ("other/main.tf", RESOURCE),
        ("lib/outer/main.tf", &module("inner", "../inner")),
        (
            "lib/inner/main.tf",
            &local(r#"file("${path.module}/policy.json")"#),
        ),
        ("lib/inner/policy.json", "{}"),
    ])
}

#[test]
fn a_module_change_reaches_its_callers_and_says_how() {
    let index = library().index();
    let changed = owned(&[
        "lib/inner/policy.json",
        "other/terraform.tfvars",
        "prod/README.md",
    ]);
    let reached = index.reached(&catalog(&index), &changed).unwrap();
    let reasons: Vec<_> = reached
        .iter()
        .map(|selected| selected.reasons.join(", "))
        .collect();
    assert_eq!(
        reasons,
        [
            "other/terraform.tfvars",
            "lib/inner/policy.json → lib/outer → prod"
        ]
    );
    assert_eq!(
        library().reached(&["lib/inner/README.md", "README.md"]),
        NONE
    );
}

#[test]
fn a_caller_is_reached_when_its_module_is_deleted() {
    assert_eq!(
        Repo::new(&[("a/main.tf", &module("m", "../gone"))]).reached(&["gone/main.tf"]),
        ["a"]
    );
}

#[test]
fn only_root_modules_are_discovered() {
    let repo = Repo::new(&[
        (
            "a/main.tf",
            &(module("x", "../shared")
                + &module("y", "../stateful")
                + &module("z", "org/name/aws")),
        ),
        ("a/providers.tf", "-> ../common/providers.tf"),
        (
            "common/providers.tf",
            "terraform {\n  backend \"s3\" {}\n}\n",
        ),
        ("shared/main.tf", RESOURCE),
        ("stateful/main.tf", &backend("stateful")),
        ("modules/unused/main.tf", RESOURCE),
        ("modules/live/main.tf", &backend("live")),
        ("a/.terraform/modules/z/main.tf", RESOURCE),
        ("docs/.#main.tf", RESOURCE),
    ]);
    assert_eq!(repo.all(), ["a", "modules/live", "stateful"]);
    assert_eq!(repo.reached(&["common/providers.tf"]), ["a"]);
    assert_eq!(repo.reached(&["modules/unused/main.tf"]), NONE);
}

#[test]
fn a_project_stays_one_when_a_sibling_links_to_its_files() {
    let repo = Repo::new(&[
        ("a/main.tf", RESOURCE),
        ("a/vars.tf", ""),
        ("b/main.tf", RESOURCE),
        ("b/vars.tf", "-> ../a/vars.tf"),
    ]);
    assert_eq!(repo.reached(&["a/vars.tf"]), ["a", "b"]);
}

#[test]
fn module_cycles_end_and_hide_nothing() {
    let repo = Repo::new(&[
        ("x/main.tf", &module("y", "../y")),
        ("y/main.tf", &module("x", "../x")),
    ]);
    assert_eq!(repo.reached(&["x/main.tf"]), ["x", "y"]);
    repo.write(&[("a/main.tf", &module("x", "../x"))]);
    assert_eq!(repo.reached(&["y/main.tf"]), ["a"]);
}

#[test]
fn files_are_given_to_projects_by_place() {
    let repo = Repo::new(&[
        ("a/main.tf", RESOURCE),
        ("a/vars/prod.tfvars", ""),
        ("a/modules/spare/main.tf", RESOURCE),
    ]);
    for file in [
        "a/env/staging.tfvars",
        "a/vars/prod.tfvars",
        "a/modules/spare/main.tf",
        "a/.terraform.lock.hcl",
    ] {
        assert_eq!(repo.reached(&[file]), ["a"], "{file}");
    }
    assert_eq!(
        repo.reached(&["a/terraform.tfstate.tf", "gone/main.tf", "a/notes.md"]),
        NONE
    );
}

#[test]
fn the_file_list_widens_and_narrows_discovery() {
    let repo = library().with_flags(&[("autoplan-file-list", "**/*.tf,**/*.yaml,!other")]);
    assert_eq!(
        repo.reached(&["prod/values.yaml", "other/main.tf"]),
        ["prod"]
    );
    assert_eq!(repo.reached(&["prod/terraform.tfvars"]), NONE);
}

#[test]
fn when_modified_replaces_following_unless_the_flag_asks_for_both() {
    let configured = || {
        let repo = library();
        let yaml = "version: 3\nprojects:\n- dir: prod\n  autoplan: {when_modified: ['*.tf', '../data/**', '!skip.tf']}\n\
                    - dir: other\n- dir: gone\n";
        repo.write(&[("atlantis.yaml", yaml)]);
        repo
    };
    assert_eq!(
        configured().reached(&["data/a/b.json", "other/sub/x.tftpl", "gone/main.tf"]),
        ["prod", "other"]
    );
    assert_eq!(
        configured().reached(&["lib/inner/main.tf", "prod/skip.tf"]),
        NONE
    );
    for flag in [
        ("autoplan-modules", "true"),
        ("autoplan-modules-from-projects", "prod/*.tf"),
    ] {
        let repo = configured().with_flags(&[flag]);
        assert_eq!(repo.reached(&["lib/inner/main.tf"]), ["prod"]);
        assert_eq!(repo.reached(&["prod/skip.tf"]), NONE);
    }
    assert_eq!(
        library()
            .with_flags(&[("autoplan-modules", "false")])
            .reached(&["lib/inner/main.tf"]),
        NONE
    );
}

#[test]
fn discovery_adds_to_configured_projects_and_heeds_ignore_paths() {
    let yaml = "version: 3\nautodiscover: {mode: enabled, ignore_paths: ['old/**']}\nprojects:\n- {dir: z, name: z}\n";
    let cloud = "terraform {\n  cloud {\n    workspaces {\n      name = \"live\"\n    }\n  }\n}\n";
    let repo = Repo::new(&[
        ("atlantis.yaml", yaml),
        ("z/main.tf", ""),
        ("a/main.tf", cloud),
        ("old/x/main.tf", ""),
    ]);
    assert_eq!(
        repo.reached(&["a/main.tf", "old/x/main.tf", "z/main.tf"]),
        ["z", "a"]
    );
    assert_eq!(project(&repo.index(), "a").id.workspace.as_str(), "live");
}

#[test]
fn a_config_that_cannot_be_read_is_an_error() {
    for (file, text, expected) in [
        ("atlantis.yml", "version: 3", "must be named"),
        ("atlantis.yaml", "-> ../outside", "inside the repository"),
    ] {
        let error = Repo::new(&[(file, text)])
            .index()
            .catalog(&RepoRules::permissive(), "main")
            .unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

/// The ids that `-d`, `-w` and `-p` select, or the error.
fn target(flags: &[(&str, &str)], [dir, workspace, name]: [&str; 3], changed: &[&str]) -> String {
    let yaml = "version: 3\nallowed_regexp_prefixes: [app]\nautodiscover: {mode: enabled, ignore_paths: [old]}\nprojects:\n\
                - {name: app-a, dir: app}\n- {name: app-b, dir: app}\n- {name: net, dir: envs/net, workspace: prod}\n\
                - {dir: envs/db, workspace: prod}\n";
    let repo = Repo::new(&[("atlantis.yaml", yaml), ("away", "-> ..")]).with_flags(flags);
    ["app", "envs/net", "envs/db", "free", "old"]
        .iter()
        .for_each(|dir| repo.write(&[(&format!("{dir}/main.tf"), "")]));
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let target = Target {
        dir: given(dir).map(|dir| dir.parse().unwrap()),
        workspace: given(workspace).map(|workspace| workspace.parse().unwrap()),
        project: given(name),
    };
    let index = repo.index();
    match index.targeted(&catalog(&index), &target, Some(&owned(changed))) {
        Ok(selected) => selected
            .iter()
            .map(|it| it.project.id.to_string())
            .collect::<Vec<_>>()
            .join(" "),
        Err(error) => error.to_string(),
    }
}

#[test]
fn targets_select_projects() {
    let regexp = [("enable-regexp-cmd", "true")];
    let silent = [("silence-no-projects", "true")];
    assert_eq!(target(&[], ["", "", "net"], &[]), "net");
    assert_eq!(target(&[], ["free", "x", ""], &[]), "free/x");
    assert_eq!(target(&[], ["envs/*", "prod", ""], &[]), "net envs/db/prod");
    assert_eq!(target(&[], ["fr*", "", ""], &[]), "free/default");
    assert_eq!(target(&[], ["old", "", ""], &[]), "");
    assert_eq!(target(&regexp, ["", "", "app-.*"], &[]), "app-a app-b");
    assert_eq!(target(&silent, ["free", "", ""], &[]), "");
    assert_eq!(target(&silent, ["", "", "nobody"], &[]), "");
    assert_eq!(
        target(
            &[("restrict-file-list", "true")],
            ["free", "", ""],
            &["free/x.md"]
        ),
        "free/default"
    );
}

#[test]
fn bad_targets_are_explained() {
    let regexp = [("enable-regexp-cmd", "true")];
    let restrict = [("restrict-file-list", "true")];
    for (flags, given, expected) in [
        (&[][..], ["app", "", ""], "must specify project name"),
        (&[], ["envs/net", "", ""], "only configured for `prod`"),
        (&[], ["nowhere", "", ""], "`nowhere` does not exist"),
        (&[], ["away", "", ""], "leads out of the repository"),
        (&[], ["", "", "app-c"], "did you mean"),
        (&regexp, ["", "", ".*"], "must start with one of `app`"),
        (&regexp, ["", "", "("], "not a valid pattern"),
        (&restrict, ["free", "", ""], "does not change dir"),
        (&restrict, ["", "", "net"], "`app`"),
    ] {
        let answer = target(flags, given, &["app/main.tf", "envs/net/main.tf"]);
        assert!(answer.contains(expected), "{given:?}: {answer}");
    }
}

#[test]
fn deleted_and_moved_projects_are_found() {
    let old = backend("old") + RESOURCE + &module("m", "../m");
    let repo = Repo::new(&[
        ("old/main.tf", &old),
        ("old/README.md", ""),
        ("from/main.tf", &backend("k")),
        ("m/main.tf", ""),
    ]);
    let base = repo.index();
    ["old/main.tf", "from/main.tf", "m/main.tf"]
        .iter()
        .for_each(|file| repo.remove(file));
    repo.write(&[("to/main.tf", &backend("k"))]);
    let head = repo.index();
    let changed = owned(&["old/main.tf", "from/main.tf", "m/main.tf", "to/main.tf"]);
    assert!(head.may_have_deleted(&changed) && !head.may_have_deleted(&owned(&["to/other.tf"])));
    let [moved, deleted] = &head.deleted(&base, &catalog(&base), &changed)[..] else {
        panic!("two were expected")
    };
    assert_eq!(
        (
            moved.id.dir.as_str(),
            moved.moved_to.as_ref().map(|dir| dir.as_str())
        ),
        ("from", Some("to"))
    );
    assert_eq!(
        (&deleted.resources, &deleted.moved_to),
        (&owned(&["terraform_data.main", "module.m"]), &None)
    );
}

#[test]
fn a_project_is_still_there_if_its_directory_and_its_id_are() {
    let config =
        "version: 3\nprojects:\n- {dir: named, name: app}\n- {dir: plain}\n- {dir: gone}\n";
    let repo = Repo::new(&[
        ("atlantis.yaml", config),
        ("named/main.tf", RESOURCE),
        ("plain/main.tf", RESOURCE),
        ("unlisted/main.tf", RESOURCE),
        ("gone/README.md", "moved"),
    ]);
    let index = repo.index();
    let catalog = catalog(&index);
    for (dir, workspace, name, has_dir, has_project) in [
        ("named", "default", Some("app"), true, true),
        ("named", "default", Some("renamed"), true, false),
        ("named", "default", None, true, false),
        ("named", "staging", None, true, true),
        ("plain", "default", None, true, true),
        ("plain", "default", Some("app"), true, false),
        ("unlisted", "default", None, true, true),
        ("gone", "default", None, false, false),
    ] {
        let id = ProjectId {
            dir: dir.parse().unwrap(),
            workspace: workspace.parse().unwrap(),
            name: name.map(|name| name.parse().unwrap()),
        };
        assert_eq!(index.has_dir(&catalog, &id), has_dir, "{id:?}");
        assert_eq!(index.has_project(&catalog, &id), has_project, "{id:?}");
    }
}
