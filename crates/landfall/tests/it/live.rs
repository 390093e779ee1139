//! What is live, where that parts from the default branch, and the ways back.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    thread,
    time::Duration,
};

use anyhow::{Context, ensure};
use landfall_testbed::{Entry, Files, REPO, eventually};
use serde_json::{Value, json};

use crate::{
    flags::{projects, with_flags},
    harness::*,
    orphans::kill_alone,
    pages::{INFRA, Visitor, with_github},
};

const OTHER: &str = "acme/other";

/// Each project of the estate as `dir live`.
pub fn estate(scene: &Scene, visitor: &mut Visitor) -> Result<Vec<String>> {
    scene.settle()?;
    let estate = visitor.json("estate")?;
    let items = estate["projects"]["items"].as_array().into_iter().flatten();
    let describe = |it: &Value| format!("{} {}", it["project"]["dir"], it["live"]).replace('"', "");
    Ok(items.map(describe).collect())
}

/// Returns the status, once the work that it has started is done.
fn act(scene: &Scene, visitor: &mut Visitor, action: &str) -> Result<u16> {
    let reply = visitor.post(&format!("/api/v1/{action}"))?;
    println!("{action}: {}", reply.text);
    scene.settle().map(|()| reply.status)
}

/// Each as `dir address`.
fn search(visitor: &mut Visitor, text: &str) -> Result<Vec<String>> {
    let found = visitor.json(&format!("resources?q={text}"))?;
    let items = found["resources"]["items"].as_array().into_iter().flatten();
    let describe =
        |it: &Value| format!("{} {}", it["project"]["dir"], it["address"]).replace('"', "");
    Ok(items.map(describe).collect())
}

#[test]
fn an_apply_that_was_never_merged_is_named_and_reverted_with_a_second_person() -> Result<()> {
    let scene = Scene::with_repos(rules(json!({"apply_requirements": ["approved"]})))?;
    let mut admin = Visitor::admin(&scene)?;
    scene.push([scene.main_tf("net", "zero")])?;
    assert_eq!(estate(&scene, &mut admin)?, ["net unknown"]);

    let pull = scene.open([scene.main_tf("net", "one")])?;
    pull.news()?;
    pull.review("reviewer", "APPROVED");
    assert_says(
        &pull.say("atlantis revert")?,
        ["closed without being merged"],
    );
    pull.say("atlantis apply")?;
    assert_eq!(estate(&scene, &mut admin)?, ["net ahead"]);
    assert_says(
        &pull.close()?.news()?,
        ["Applied and never merged", "`net`", "atlantis revert"],
    );
    assert_eq!(estate(&scene, &mut admin)?, ["net unmerged"]);
    assert_eq!(scene.locks()?, NONE);

    let next = scene.open([("net/more.tf", resource("more"))])?;
    assert_says(&next.news()?, ["#1 was applied and never merged"]);
    assert!(!next.close()?.news()?.contains("never merged"));

    assert_says(&pull.say("atlantis plan")?, ["atlantis revert"]);
    assert_says(&pull.say("atlantis revert")?, [r#""one" -> "zero""#]);
    assert_eq!(scene.locks()?, NONE);
    assert_says(&pull.say("atlantis apply")?, ["atlantis approve"]);
    assert_says(&pull.say("atlantis approve")?, ["a second person"]);
    scene
        .hub
        .state()
        .permissions
        .insert("reader".into(), "read");
    pull.comment("reader", "atlantis approve")?;
    pull.say("atlantis apply")?;
    assert_eq!(scene.applied("net").as_deref(), Some("one"));

    let approval = pull.comment("reviewer", "atlantis approve")?.news()?;
    assert_says(&approval, ["`reviewer` has approved the plan"]);
    assert_says(&pull.say("atlantis apply")?, ["Apply complete!"]);
    assert_eq!(scene.applied("net").as_deref(), Some("zero"));
    assert_eq!(estate(&scene, &mut admin)?, ["net in_sync"]);
    assert_eq!(scene.locks()?, NONE);
    Ok(())
}

#[test]
fn what_reaches_the_branch_unapplied_is_named_until_it_is_applied() -> Result<()> {
    let scene = Scene::serving()?;
    let mut admin = Visitor::admin(&scene)?;
    let pull = scene.open([scene.main_tf("net", "one")])?;
    pull.news()?;
    assert_eq!(estate(&scene, &mut admin)?, NONE);
    assert_says(
        &pull.merge()?.news()?,
        ["Merged and not applied", "`net`", "atlantis plan"],
    );
    assert_eq!(estate(&scene, &mut admin)?, ["net unapplied"]);
    assert_says(&pull.say("atlantis plan")?, ["1 to add"]);
    assert_eq!(scene.locks()?, NONE);
    assert_says(&pull.say("atlantis apply")?, ["Apply complete!"]);
    assert_eq!(scene.locks()?, NONE);
    assert_eq!(estate(&scene, &mut admin)?, ["net in_sync"]);

    let deeds = admin.deeds("")?;
    scene.push([("README.md", "Nothing that a project reads")])?;
    assert_eq!(estate(&scene, &mut admin)?, ["net in_sync"]);
    scene.push([scene.main_tf("net", "two")])?;
    assert_eq!(estate(&scene, &mut admin)?, ["net unapplied"]);
    assert_eq!(admin.deeds("")?, deeds, "a push plans nothing");

    let next = scene.open([("net/more.tf", resource("more"))])?;
    assert_says(&next.news()?, ["changes that were never applied"]);
    next.say("atlantis apply")?;
    assert!(!next.merge()?.news()?.contains("not applied"));
    assert_eq!(estate(&scene, &mut admin)?, ["net in_sync"]);
    let project = admin.json(&format!("project?{INFRA}&dir=net"))?;
    let applied = &project["estate"]["applied"];
    assert_eq!(
        (&applied["pull"]["number"], &applied["by"]),
        (&json!(2), &json!("author"))
    );
    Ok(())
}

#[test]
fn a_merged_deletion_names_what_stays_live_and_destroys_it_only_when_asked() -> Result<()> {
    merge_a_deletion(Scene::serving()?)
}

#[test]
fn so_does_one_whose_script_leaves_its_address_in_doubt() -> Result<()> {
    let steps = json!({"plan": [{"run": "true"}, "init", "plan"]});
    merge_a_deletion(Scene::with_repos(workflow(steps))?)
}

fn merge_a_deletion(scene: Scene) -> Result<()> {
    let first = scene.open([scene.main_tf("net", "one"), scene.main_tf("old", "one")])?;
    first.say("atlantis apply")?;
    first.merge()?.news()?;

    let pull = scene
        .open(Files::from([scene.main_tf("net", "two")]).with("old/main.tf", Entry::Deleted))?;
    pull.news()?;
    let destroy = "atlantis plan -d old -- -destroy";
    assert_says(&pull.merge()?.news()?, ["the deletion of `old`", destroy]);
    assert_says(&pull.say("atlantis plan -d old")?, ["was deleted", destroy]);
    pull.say(destroy)?;
    pull.say("atlantis plan")?;
    pull.say("atlantis apply")?;
    assert_eq!(scene.applied("net").as_deref(), Some("two"));
    assert_eq!(scene.resources("old"), ["main"]);
    assert_says(&pull.say("atlantis plan")?, [destroy]);

    // Its state goes to another directory for a while.
    assert_says(&pull.say(destroy)?, ["1 to destroy"]);
    scene.push([("heir/main.tf", scene.project("old", "one"))])?;
    for command in ["atlantis apply", destroy] {
        assert_says(&pull.say(command)?, ["its state now belongs to a project"]);
    }
    scene.push([("heir/main.tf", Entry::Deleted)])?;
    pull.say(destroy)?;
    pull.say("atlantis apply")?;
    assert_eq!(scene.resources("old"), NONE);
    assert_eq!(scene.locks()?, NONE);
    assert_says(&pull.say(destroy)?, ["closed pull requests"]);
    Ok(())
}

#[test]
fn a_merged_pull_requests_review_covers_nothing_that_came_after_it() -> Result<()> {
    let scene = Scene::new()?;
    with_flags(&scene, "disable-autoplan=true")
        .repos(rules(json!({"apply_requirements": ["approved"]})))
        .start()?;
    let pull = scene.open([scene.main_tf("net", "one")])?;
    pull.news()?;
    pull.review("reviewer", "APPROVED");
    pull.merge()?.news()?;
    scene.push([("net/later.tf", resource("later"))])?;
    pull.say("atlantis plan")?;
    assert_says(&pull.say("atlantis apply")?, ["atlantis approve"]);
    assert_eq!(scene.resources("net"), NONE);
    Ok(())
}

#[test]
fn what_was_mergeable_lets_no_later_arguments_through() -> Result<()> {
    let scene = Scene::new()?;
    let rule =
        json!({"match": "net", "apply_mode": "after_merge", "apply_requirements": ["mergeable"]});
    let keys = json!({"projects": [rule]});
    with_flags(&scene, "allow-commands=all")
        .repos(rules(keys))
        .start()?;
    let first = scene.open([scene.main_tf("net", "one")])?;
    first.news()?;
    first.merge()?.news()?;
    let pull = scene.open([("net/more.tf", resource("more"))])?;
    pull.news()?;
    pull.say("atlantis plan -d net -- -target=terraform_data.more")?;
    pull.merge()?.news()?;

    assert_says(
        &pull.say("atlantis state rm -d net terraform_data.main")?,
        ["on an open one"],
    );
    pull.say("atlantis plan -d net -- -destroy")?;
    assert_says(&pull.say("atlantis apply")?, ["atlantis approve"]);
    assert_eq!(scene.resources("net"), ["main"]);
    Ok(())
}

#[test]
fn a_merge_that_was_never_planned_names_the_projects_that_a_hook_lists() -> Result<()> {
    let scene = Scene::new()?;
    let list = "echo '{version: 3, projects: [{name: listed, dir: net}]}' > atlantis.yaml";
    with_flags(&scene, "disable-autoplan=true autodiscover-mode=disabled")
        .repos(rules(json!({"pre_workflow_hooks": [{"run": list}]})))
        .start()?;
    let words = scene.open([("README.md", "Nothing that a project reads")])?;
    assert_eq!(words.merge()?.news()?, "");

    let pull = scene.open([scene.main_tf("net", "one")])?;
    assert_says(
        &pull.merge()?.news()?,
        ["Merged and not applied", "`listed`"],
    );
    pull.say("atlantis plan")?;
    pull.say("atlantis apply")?;
    assert_eq!(scene.applied("net").as_deref(), Some("one"));
    Ok(())
}

#[test]
fn a_check_names_the_cause_of_drift_and_reconciling_ends_it() -> Result<()> {
    let scene = Scene::new()?;
    with_github(scene.server())
        .repos(rules(json!({"apply_requirements": ["approved"]})))
        .start()?;
    scene
        .hub
        .state()
        .permissions
        .insert("reader".into(), "read");
    let [mut ana, mut bob, mut reader] =
        ["ana", "bob", "reader"].map(|login| Visitor::signed_in(&scene, "github", login).unwrap());
    let pull = scene.open([scene.main_tf("net", "one")])?;
    pull.news()?;
    pull.review("reviewer", "APPROVED");
    pull.say("atlantis apply")?;
    pull.merge()?.news()?;

    let state = scene.root().join("state/net.tfstate");
    let meddled = fs::read_to_string(&state)?.replace("\"one\"", "\"meddled\"");
    fs::write(&state, meddled)?;
    let [check, reconcile, page] =
        ["check-now", "reconcile", "project"].map(|it| format!("{it}?{INFRA}&dir=net"));
    assert_eq!(act(&scene, &mut reader, &check)?, 403);
    assert_eq!(act(&scene, &mut reader, &reconcile)?, 403);
    assert_eq!(act(&scene, &mut ana, &format!("{check}work"))?, 409);
    assert_eq!(estate(&scene, &mut ana)?, ["net in_sync"]);
    assert_eq!(act(&scene, &mut ana, &check)?, 204);
    assert_eq!(estate(&scene, &mut ana)?, ["net drifted"]);
    assert_eq!(ana.json(&page)?["drift"][0]["causes"][0]["kind"], "outside");

    let next = scene.open([("net/more.tf", resource("more"))])?;
    assert_says(&next.news()?, ["undoes a change made outside Terraform"]);
    next.close()?.news()?;

    assert_eq!(act(&scene, &mut ana, &reconcile)?, 204);
    let planned = ana.json(&page)?["reconciliation"].take();
    let (run, plan) = (&planned["pull"]["branch_run"], &planned["plan"]);
    let [approve, apply] = ["approve", "apply"]
        .map(|it| format!("{it}-reconciliation?{INFRA}&branch_run={run}&plan={plan}"));
    assert_eq!(scene.locks()?, NONE);
    assert_eq!(act(&scene, &mut ana, &approve)?, 403);
    assert_eq!(act(&scene, &mut reader, &approve)?, 403);
    act(&scene, &mut ana, &apply)?;
    assert_eq!(scene.applied("net").as_deref(), Some("meddled"));

    assert_says(&bob.get(&page)?.text, ["approve-reconciliation"]);
    assert_eq!(act(&scene, &mut bob, &approve)?, 204);
    assert_eq!(act(&scene, &mut reader, &apply)?, 403);
    assert_eq!(act(&scene, &mut ana, &apply)?, 204);
    assert_eq!(scene.applied("net").as_deref(), Some("one"));
    assert_eq!(estate(&scene, &mut ana)?, ["net in_sync"]);
    assert_eq!(ana.json("drift")?["drifted"], 0);
    assert_eq!(ana.json(&page)?["reconciliation"], Value::Null);
    assert_eq!(scene.locks()?, NONE);
    assert_eq!(ana.deeds("actor=bob")?, ["bob approve"]);
    Ok(())
}

/// A project whose value is that of `net`.
fn reader_of_net(scene: &Scene, dir: &str) -> (String, String) {
    let path = json!(scene.root().join("state/net.tfstate"));
    let source = format!(
        "data \"terraform_remote_state\" \"net\" {{\n  backend = \"local\"\n  config = {{ path = {path} }}\n}}\n"
    );
    let (file, project) = scene.main_tf(dir, "${data.terraform_remote_state.net.outputs.value}");
    (file, project + &source)
}

#[test]
fn readers_are_named_where_they_may_be_and_apply_nothing_stale() -> Result<()> {
    let scene = Scene::serving()?;
    scene.hub.state().repo(REPO).is_private = false;
    for (repo, dir, is_private) in [(OTHER, "payroll", true), ("acme/open", "site", false)] {
        let files = [reader_of_net(&scene, dir)];
        let mut hub = scene.hub.state();
        hub.create_repo(repo)?.commit("main", files)?;
        hub.repo(repo).is_private = is_private;
        drop(hub);
        scene.announce_push(repo, "main")?;
    }
    let first = scene.open([scene.main_tf("net", "one")])?;
    first.say("atlantis apply")?;
    first.merge()?.news()?;
    scene.push([reader_of_net(&scene, "app")])?;

    let stale = scene.prepare(OTHER, [("payroll/more.tf", resource("more"))], |_| {})?;
    assert_says(&stale.announce("opened")?.news()?, [r#""one""#]);

    let pull = scene.open([scene.main_tf("net", "two")])?;
    let plan = pull.news()?;
    assert_says(
        &plan,
        [
            "outputs that others read:** `value`",
            "`app`",
            "`site` in `acme/open`",
            "1 project in another repository",
            "atlantis plan --dependents",
        ],
    );
    assert!(!plan.contains("payroll") && !plan.contains(OTHER), "{plan}");
    assert_eq!(pull.planned(), ["net"]);
    pull.say("atlantis apply")?;

    assert_says(
        &stale.say("atlantis apply")?,
        ["Outputs that this project reads have changed"],
    );
    assert_eq!(scene.applied("payroll"), None);
    stale.say("atlantis plan")?;
    stale.say("atlantis apply")?;
    assert_eq!(scene.applied("payroll").as_deref(), Some("two"));

    pull.say("atlantis plan --dependents")?;
    assert_eq!(pull.planned(), ["app", "net"]);
    pull.say("atlantis apply")?;
    assert_eq!(scene.applied("app").as_deref(), Some("two"));
    Ok(())
}

#[test]
fn a_rule_follows_its_state_into_another_repository() -> Result<()> {
    let rule = json!({"match": "prod", "approvers": {"users": ["sue"]}});
    let repos = json!({"repos": [{"id": "localhost/acme/infra", "projects": [rule]}]});
    let scene = Scene::new()?;
    // No webhook has come from prod's repository.
    scene.commit(projects(&scene, "prod"))?;
    scene.server().repos(repos).start()?;
    let mut admin = Visitor::admin(&scene)?;
    eventually("prod's branch to be read", Duration::from_secs(30), || {
        Ok(estate(&scene, &mut admin)?.pop())
    })?;
    scene.hub.state().create_repo(OTHER)?;
    scene.settle()?;

    let twin = [("sandbox/main.tf", scene.project("prod", "two"))];
    let pull = scene.prepare(OTHER, twin, |_| {})?;
    assert_says(&pull.announce("opened")?.news()?, ["an approval by `sue`"]);
    pull.review("reviewer", "APPROVED");
    assert_says(&pull.say("atlantis apply")?, ["`sue`, and has 0"]);
    assert_eq!(scene.applied("prod"), None);
    pull.review("sue", "APPROVED");
    pull.say("atlantis apply")?;
    assert_eq!(scene.applied("prod").as_deref(), Some("two"));
    Ok(())
}

#[test]
fn a_search_follows_the_state_as_comments_repair_it() -> Result<()> {
    let scene = Scene::new()?;
    with_github(with_flags(&scene, "allow-commands=all")).start()?;
    let pull = scene.open([scene.main_tf("net", "hunter2")])?;
    pull.say("atlantis apply")?;
    let id = scene.state("net")["resources"][0]["instances"][0]["attributes"]["id"].take();
    let id = id.as_str().context("it has no id")?;

    let hidden = format!("outsider@{REPO}");
    scene.hub.state().permissions.insert(hidden, "none");
    let mut member = Visitor::signed_in(&scene, "github", "member")?;
    for text in [id, "TERRAFORM_DATA", "terraform_data.main"] {
        assert_eq!(search(&mut member, text)?, ["net terraform_data.main"]);
    }
    assert_eq!(search(&mut member, "hunter2")?, NONE);
    let page = member.get("/resources?q=terraform")?.text;
    assert!(page.contains(id) && !page.contains("hunter2"), "{page}");
    let mut outsider = Visitor::signed_in(&scene, "github", "outsider")?;
    assert_eq!(search(&mut outsider, id)?, NONE);

    pull.say("atlantis state mv -d net terraform_data.main terraform_data.moved")?;
    assert_eq!(scene.resources("net"), ["moved"]);
    assert_eq!(search(&mut member, id)?, ["net terraform_data.moved"]);
    assert_says(
        &pull.say("atlantis state list -d net")?,
        ["terraform_data.moved"],
    );
    assert_eq!(
        member.deeds(INFRA)?[2..],
        ["author state_mv", "author state_list"]
    );
    Ok(())
}

/// The block of an `http` backend that has no state, and is locked until it is told otherwise.
fn locked_backend(id: &str) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = json!(format!("http://{}/state", listener.local_addr()?));
    let mut lock = Some(json!({"ID": id}).to_string());
    let mut answer = move |mut stream: std::net::TcpStream| {
        let mut reader = BufReader::new(&stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|it| !it.is_empty()).collect();
        ensure!(!head.is_empty());
        let length = |line: &String| line.strip_prefix("Content-Length: ")?.parse().ok();
        reader.read_exact(&mut vec![0; head.iter().find_map(length).unwrap_or(0)])?;
        lock.take_if(|_| head[0].starts_with("UNLOCK"));
        let (status, body) = match (&head[0][..4], &lock) {
            ("GET ", _) => (404, ""),
            ("LOCK", Some(lock)) => (423, lock.as_str()),
            _ => (200, ""),
        };
        let headers = format!("Connection: close\r\nContent-Length: {}", body.len());
        Ok(write!(
            stream,
            "HTTP/1.1 {status} \r\n{headers}\r\n\r\n{body}"
        )?)
    };
    thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|it| drop(answer(it)))
    });
    Ok(format!(
        "terraform {{\n  backend \"http\" {{\n    address = {url}\n    lock_address = {url}\n    unlock_address = {url}\n  }}\n}}\n"
    ))
}

#[test]
fn a_stuck_state_lock_is_freed_by_the_offered_command_through_the_gate() -> Result<()> {
    let scene = Scene::new()?;
    let rule = json!({"match": "net", "approvers": {"users": ["sue"]}});
    with_flags(&scene, "allow-commands=all")
        .repos(rules(json!({"projects": [rule]})))
        .start()?;
    let pull = scene.open([(
        "net/main.tf",
        locked_backend("stuck-1")? + &resource("main"),
    )])?;
    let command = "atlantis force-unlock -d net stuck-1";
    assert_says(&pull.news()?, ["The state is locked", command]);
    assert_says(&pull.say(command)?, ["`sue`, and has 0"]);
    pull.review("sue", "APPROVED");
    assert_says(&pull.say(command)?, ["successfully unlocked"]);
    assert_says(&pull.say("atlantis plan")?, ["1 to add"]);

    let log = Visitor::admin(&scene)?.json("audit?action=force_unlock&actor=author")?;
    let entries = log["entries"]["items"].as_array().into_iter().flatten();
    let statuses: Vec<_> = entries.map(|it| &it["status"]).collect();
    assert_eq!(statuses, ["succeeded", "refused"]);
    Ok(())
}

#[test]
fn force_unlock_waits_for_an_apply_even_if_that_outlives_its_server() -> Result<()> {
    let scene = Scene::on(true)?;
    let start = |disk: &str| {
        let server = with_flags(
            &scene,
            "allow-commands=all lease=3s disable-repo-locking=true",
        );
        server
            .flag("data-dir", scene.root().join(disk).display())
            .start()
    };
    let (first, gate) = (start("first")?, scene.gate("apply"));
    let waits = format!(
        "provisioner \"local-exec\" {{ command = {} }}",
        json!(gate.command())
    );
    let slow = format!("resource \"terraform_data\" \"slow\" {{\n{waits}\n}}\n");
    scene.push([scene.main_tf("net", "one")])?;
    let pull = scene.open([("net/slow.tf", slow)])?;
    let other = scene.open([("README.md", "No project")])?;
    pull.news()?;
    pull.comment("author", "atlantis apply")?;
    gate.await_arrivals(1)?;

    // The server is busy, so its answers are counted.
    let unlock = || {
        let before = other.with(|it| it.comments.len());
        other.comment("author", "atlantis force-unlock -d net some-id")?;
        eventually("an answer", scene.patience, || {
            Ok(other.with(|it| Some(it.comments.get(before + 1)?.body.clone())))
        })
    };
    assert_says(&unlock()?, ["is at work on this state"]);
    kill_alone(&scene, &first)?;
    start("second")?;
    assert_says(&pull.news()?, ["interrupted"]);
    assert_says(&unlock()?, ["is at work on this state"]);

    gate.open()?;
    eventually("the apply to end", scene.patience, || {
        Ok((!unlock()?.contains("is at work on this state")).then_some(()))
    })?;
    assert_eq!(scene.resources("net"), ["main", "slow"]);
    Ok(())
}

#[test]
#[ignore = "a benchmark"]
fn a_push_to_a_thousand_projects_is_taken_in_within_a_second() -> Result<()> {
    let scene = Scene::serving()?;
    let call = "module \"shared\" { source = \"../modules/shared\" }\n";
    let module = |edition: usize| [("modules/shared/main.tf", resource(&format!("r{edition}")))];
    let mut files = Files::from(module(0));
    for name in (0..1000).map(|it| format!("p{it}")) {
        files = files.with(
            format!("{name}/main.tf"),
            scene.project(&name, "one") + call,
        );
    }
    scene.commit(files)?;
    let mut times = Vec::new();
    for edition in 1..=6 {
        scene.commit(module(edition))?;
        let start = std::time::Instant::now();
        scene.announce_push(REPO, "main")?;
        while scene.front()?.is_busy()? {
            thread::sleep(std::time::Duration::from_millis(10));
        }
        times.push(start.elapsed());
    }
    println!("the first reading, and then pushes that change every project: {times:.2?}");
    let mut admin = Visitor::admin(&scene)?;
    assert_eq!(
        admin.json("estate")?["live"],
        json!([{"live": "unapplied", "projects": 1000}])
    );
    assert_eq!(admin.deeds("")?, [""; 0]);
    times[1..].sort();
    assert!(times[3].as_secs() < 1);
    Ok(())
}

#[test]
fn what_a_script_has_applied_tells_whether_a_deleted_project_has_an_heir() -> Result<()> {
    let scene = Scene::new()?;
    let states = scene.scratch("states");
    let init = format!(
        "terraform init -backend-config=path={}/$(cat key)",
        states.display()
    );
    let script = scene.scratch("init.sh");
    fs::write(&script, init)?;
    let steps = json!({"plan": [{"run": format!("sh {}", script.display())}, "plan"]});
    scene.server().repos(workflow(steps)).start()?;
    for (dir, key) in [("old", "shared"), ("new", "shared"), ("a", "a"), ("b", "b")] {
        let placeholder = if key == "shared" { dir } else { "placeholder" };
        let pull = scene.open([
            (format!("{dir}/main.tf"), scene.project(placeholder, dir)),
            (format!("{dir}/key"), key.to_owned()),
        ])?;
        pull.say("atlantis apply")?;
        pull.merge()?.news()?;
    }

    let pull = scene.open([
        ("old/main.tf", Entry::Deleted),
        ("a/main.tf", Entry::Deleted),
    ])?;
    assert_says(&pull.news()?, ["deletes the project `a`"]);
    let news = pull.say("atlantis plan -d old -- -destroy")? + &pull.say("atlantis apply")?;
    assert_says(&news, ["its state now belongs to a project"]);
    Ok(())
}
