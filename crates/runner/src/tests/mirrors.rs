use super::*;

/// Makes the server's git note each fetch, with its arguments.
fn count_fetches(world: &World) {
    let script = "#!/bin/sh\n[ \"$1\" = fetch ] && echo \"$*\" >> @/scratch/fetches\nPATH=${PATH#*:} exec git \"$@\"\n";
    write(&world.root.join("bin/git"), &world.fill(script));
}

#[tokio::test]
async fn fetches_that_arrive_together_are_batched_and_never_repeated() {
    let world = World::new();
    count_fetches(&world);
    let commits: Vec<_> = (0..12)
        .map(|index| world.commit(&[("n", &index.to_string())]))
        .collect();
    for _ in 0..2 {
        let mut fetches = tokio::task::JoinSet::new();
        for commit in commits.clone() {
            let mirror = world.mirror();
            let remote = world.remote();
            fetches.spawn(async move { mirror.fetch(&remote, &[commit]).await.unwrap() });
        }
        fetches.join_all().await;
    }
    let fetches = world.read("scratch/fetches");
    assert_eq!(fetches.lines().count(), 2, "{fetches}");
    assert!(!fetches.contains(TOKEN));
}

#[tokio::test]
async fn a_commit_that_does_not_exist_fails_only_its_own_caller() {
    let world = World::new();
    let [first, second] = ["1", "2"].map(|text| [world.commit(&[("n", text)])]);
    let mirror = world.mirror();
    let remote = world.remote();
    let absent = ["f".repeat(40).parse().unwrap()];
    let (first, second, absent) = tokio::join!(
        mirror.fetch(&remote, &first),
        mirror.fetch(&remote, &second),
        mirror.fetch(&remote, &absent)
    );
    assert!(first.is_ok() && second.is_ok());
    assert!(!absent.unwrap_err().is_transient());
}

#[tokio::test]
async fn an_unreachable_forge_is_worth_another_try() {
    let world = World::new();
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let remote = GitRemote {
        url: format!("http://127.0.0.1:{port}/acme/infra.git"),
        ..world.remote()
    };
    assert!(
        world
            .mirror()
            .fetch(&remote, &[world.commit(&[])])
            .await
            .unwrap_err()
            .is_transient()
    );
}

#[tokio::test]
async fn names_resolve_to_commits_and_are_never_options() {
    let world = World::new();
    let tagged = world.commit(&[("n", "1")]);
    world.git(&["tag", "--annotate", "--message=release", "v1"]);
    world.git(&["update-ref", "refs/heads/--upload-pack=x", tagged.as_str()]);
    let tip = world.commit(&[("n", "2")]);
    let mirror = world.mirror();
    let remote = world.remote();
    let known = [
        (tagged.short(), &tagged),
        ("main", &tip),
        ("v1", &tagged),
        ("refs/tags/v1", &tagged),
        ("--upload-pack=x", &tagged),
    ];
    for (name, commit) in known {
        assert_eq!(
            mirror.fetch_ref(&remote, name).await.unwrap(),
            *commit,
            "{name}"
        );
    }
    for name in [
        "gone",
        "",
        "ma*",
        "--help",
        "main:x",
        "abcdef1",
        &"f".repeat(40),
    ] {
        assert!(
            matches!(
                mirror.fetch_ref(&remote, name).await,
                Err(GitError::NoSuchRef { .. })
            ),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_conflict_names_its_files_and_a_rename_counts_twice() {
    let world = World::new();
    let start = world.commit(&[("old é.tf", "same\n"), ("both.tf", "0\n")]);
    let head = world
        .push(
            1,
            &[("old é.tf", ""), ("new.tf", "same\n"), ("both.tf", "1\n")],
        )
        .await
        .revision
        .head;
    let base = world.commit(&[("both.tf", "2\n")]);
    let mirror = world.mirror();
    mirror
        .fetch(&world.remote(), std::slice::from_ref(&base))
        .await
        .unwrap();
    assert!(
        matches!(mirror.merge(&head, &base).await, Err(GitError::Conflict { files }) if files == ["both.tf"])
    );
    assert_eq!(mirror.merge_base(&head, &base).await.unwrap(), start);
    assert_eq!(
        mirror.changed_files(&start, &head).await.unwrap(),
        ["both.tf", "new.tf", "old é.tf"]
    );
    assert!(
        mirror.is_ancestor(&start, &head).await.unwrap()
            && !mirror.is_ancestor(&base, &head).await.unwrap()
    );
}

#[tokio::test]
async fn fetched_and_merged_commits_outlive_garbage_collection() {
    let world = World::new();
    let Revision { base, commit, .. } = world.push(1, &[("n", "1")]).await.revision;
    world
        .mirror()
        .git("gc")
        .args(["--prune=now", "--quiet"])
        .run()
        .await
        .unwrap();
    assert_eq!(
        world.mirror().changed_files(&base, &commit).await.unwrap(),
        ["n"]
    );
}

#[tokio::test]
async fn a_mirror_that_lost_its_objects_is_made_afresh() {
    let world = World::new();
    let Revision { head, base, .. } = world.push(1, &[("n", "1")]).await.revision;
    let mirror = world.mirror();
    fs::remove_dir_all(mirror.git_dir().join("objects/pack")).unwrap();
    assert!(
        mirror
            .changed_files(&base, &head)
            .await
            .unwrap_err()
            .is_transient()
    );
    world.merge(&head, &base).await;
    assert_eq!(mirror.changed_files(&base, &head).await.unwrap(), ["n"]);
}

#[tokio::test]
async fn the_first_parent_of_a_merge_is_its_base() {
    let world = World::new();
    let Revision { base, commit, .. } = world.push(1, &[("n", "1")]).await.revision;
    assert_eq!(world.mirror().first_parent(&commit).await.unwrap(), base);
    assert!(world.mirror().first_parent(&base).await.is_err());
}

#[tokio::test]
async fn a_branch_is_merged_only_when_it_is_behind() {
    let world = World::new();
    let Revision { head, base, commit } = world.push(1, &[("n", "1")]).await.revision;
    let mirror = world.mirror();
    assert_eq!(mirror.up_to_date(&head, &base).await.unwrap(), head);
    assert_eq!(mirror.merge(&head, &base).await.unwrap(), commit);
    let moved = world.commit(&[("m", "1")]);
    let merge = world.merge(&head, &moved).await;
    assert_eq!(mirror.up_to_date(&head, &moved).await.unwrap(), merge);
}

#[tokio::test]
async fn a_merge_goes_by_the_name_of_the_pull_requests_branch() {
    let world = World::new();
    let context = world.push(1, &[("n", "1")]).await;
    let script = "exec > @/scratch/seen; git branch --show-current; git rev-parse HEAD main";
    world.hook(&context, script).await;
    let Revision { base, commit, .. } = &context.revision;
    assert_eq!(
        world.read("scratch/seen"),
        format!("change-1\n{commit}\n{base}\n")
    );
}
