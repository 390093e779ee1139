use super::*;

#[test]
fn a_repository_needs_one_rule_for_it_and_none_against() {
    for (list, name, expected) in [
        ("*", "any/thing", true),
        ("", "acme/infra", false),
        ("GitHub.com/Acme/infra", "acme/INFRA", true),
        ("github.com/acme/infra", "acme/infra2", false),
        ("x, github.com/acme/*", "acme/group/infra", true),
        ("!github.com/acme/old,github.com/acme/*", "acme/old", false),
        ("!github.com/acme/old", "acme/new", false),
        ("github.com/acme/*-infra", "acme/team-infra", true),
        ("github.com/acme/*-infra", "other/team-infra", false),
        ("*/acme/*-tf-*", "acme/a-tf-b", true),
        ("github.com/acme/a*a", "acme/a", false),
    ] {
        let repo = RepoId {
            host: "github.com".to_owned(),
            name: name.parse().unwrap(),
        };
        assert_eq!(
            list.parse::<RepoAllowlist>().unwrap().allows(&repo),
            expected,
            "{list} on {name}"
        );
    }
    assert!("https://github.com/*".parse::<RepoAllowlist>().is_err());
}

#[test]
fn teams_are_granted_commands() {
    let list: TeamAllowlist = "*:plan, Ops:Apply,admins:*,ops:aply".parse().unwrap();
    let allows = |team: &str, command| list.allows(&[team.to_owned()], command);
    assert!(list.allows(&[], CommandName::Plan) && !list.allows(&[], CommandName::Apply));
    assert!(allows("OPS", CommandName::Apply) && allows("admins", CommandName::Import));
    assert!(!allows("ops", CommandName::Unlock) && !allows("*", CommandName::Apply));
    assert_eq!(list.teams(), ["admins", "ops"]);
    assert_eq!(list.unknown_commands().collect::<Vec<_>>(), ["aply"]);
    assert!(
        "ops".parse::<TeamAllowlist>().is_err() && "".parse::<TeamAllowlist>().unwrap().is_empty()
    );
}
