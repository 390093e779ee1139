use super::*;

fn grammar() -> Grammar {
    Grammar {
        executable_name: "atlantis".to_owned(),
        bot_users: vec!["Infra-Bot".to_owned()],
        allowed: CommandName::ALL.to_vec(),
        blocked_extra_args: vec!["-chdir".to_owned(), "--plugin-dir".to_owned()],
    }
}

fn request(text: &str) -> Request {
    grammar().parse(text).unwrap().unwrap()
}

fn refusal(text: &str) -> Reply {
    grammar().parse(text).unwrap().unwrap_err()
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

#[test]
fn a_command_is_found_however_it_was_pasted() {
    for text in [
        "atlantis plan",
        " Atlantis PLAN\r\n\r\n",
        "`atlantis plan`",
        "\u{feff}run plan",
        "@infra-bot plan",
        "atlantis\u{a0}plan",
        "atlantis plan # once more",
    ] {
        assert_eq!(request(text), Request::new(Action::Plan), "{text:?}");
    }
}

#[test]
fn prose_and_quoted_commands_are_not_for_us() {
    for text in [
        "",
        "``",
        "I ran atlantis apply",
        "> atlantis apply",
        "```\natlantis apply\n```",
        "atlantis apply\nlater",
        "@",
    ] {
        assert_eq!(grammar().parse(text), None, "{text:?}");
    }
}

#[test]
fn typos_of_the_default_name_alone_get_a_hint() {
    assert_eq!(
        refusal("Atlantsi plan"),
        Reply::DidYouMean {
            typed: "Atlantsi".to_owned()
        }
    );
    let staging = Grammar {
        executable_name: "Atlantis2".to_owned(),
        ..grammar()
    };
    assert_eq!(staging.parse("atlantis plan"), None);
    assert!(matches!(
        staging.parse("terraform plan"),
        Some(Err(Reply::DidYouMean { .. }))
    ));
    assert!(matches!(staging.parse("atlantis2 plan"), Some(Ok(_))));
}

#[test]
fn every_spelling_of_a_flag_is_read_and_the_last_wins() {
    for flags in [
        "-d a/b",
        "-da/b",
        "-d=a/b",
        "--dir a/b",
        "--dir=./a//b/",
        "-d x -d /a/b",
        "-d 'a/c/../b'",
    ] {
        assert_eq!(
            request(&format!("atlantis plan {flags}"))
                .target
                .dir
                .unwrap()
                .as_str(),
            "a/b",
            "{flags}"
        );
    }
    assert!(
        request("atlantis plan --verbose").verbose
            && !request("atlantis plan --verbose=false").verbose
    );
    assert!(!request("atlantis plan -d .").target.is_all());
}

#[test]
fn extra_arguments_arrive_as_typed() {
    let plan = request("atlantis plan -w prod -- -var 'size=$HOME; `id` é' -d --");
    assert_eq!(
        plan.extra_args,
        strings(&["-var", "size=$HOME; `id` é", "-d", "--"])
    );
    assert_eq!(plan.target.workspace.unwrap().as_str(), "prod");
}

#[test]
fn each_command_has_its_own_flags_and_operands() {
    let action = |text| request(text).action;
    assert_eq!(
        action("atlantis apply --auto-merge-method squash"),
        Action::Apply {
            automerge_disabled: false,
            merge_method: Some(MergeMethod::Squash)
        }
    );
    assert_eq!(
        action("atlantis apply --auto-merge-disabled"),
        Action::Apply {
            automerge_disabled: true,
            merge_method: None
        }
    );
    assert_eq!(
        action("atlantis approve_policies --policy-set house --clear-policy-approval"),
        Action::ApprovePolicies {
            set: Some("house".to_owned()),
            clear: true
        }
    );
    assert_eq!(
        action(r#"atlantis import 'a.b["k"]' -d a AA"#),
        Action::Import {
            address: r#"a.b["k"]"#.to_owned(),
            id: "AA".to_owned()
        }
    );
    assert_eq!(
        action("atlantis state -p x rm a.b c.d"),
        Action::StateRm {
            addresses: strings(&["a.b", "c.d"])
        }
    );
}

#[test]
fn mistakes_are_named() {
    for (words, expected) in [
        ("plan -d ../up", "leads out of the repository"),
        ("plan -d 'a[1'", "not a valid pattern"),
        ("apply -d ''", "needs an argument"),
        ("apply -d", "needs an argument"),
        ("plan -w a/b", "not a valid workspace"),
        ("plan -p a -d b", "cannot use -p"),
        ("plan --projcet a", "did you mean `--project`?"),
        ("plan -é", "unknown flag"),
        ("plan now", "unknown argument(s): now"),
        ("plan --verbose=maybe", "true or false"),
        ("unlock -d a", "unknown flag"),
        ("apply --auto-merge-method fast", "merge, rebase or squash"),
        (
            "apply --auto-merge-method merge --auto-merge-disabled",
            "together",
        ),
        ("import a.b", "one address and one id"),
        ("state mv a b", "invalid subcommand mv"),
        ("state rm", "at least one address"),
        ("plan -- --chdir=/", "not allowed"),
        ("plan -- -plugin-dir x", "not allowed"),
    ] {
        let reply = refusal(&format!("atlantis {words}"));
        assert!(
            matches!(&reply, Reply::Usage { problem: Some(p), .. } if p.contains(expected)),
            "{words}: {reply:?}"
        );
    }
    assert_eq!(
        refusal("atlantis plan -h"),
        Reply::Usage {
            command: CommandName::Plan,
            problem: None
        }
    );
    assert!(matches!(
        refusal("atlantis plan \"a"),
        Reply::Unparsable { .. }
    ));
    assert!(matches!(
        refusal("atlantis policy_check"),
        Reply::UnknownCommand { .. }
    ));
    assert_eq!(
        [refusal("atlantis"), refusal("atlantis --help")],
        [Reply::Help, Reply::Help]
    );
}

#[test]
fn var_files_stay_in_the_project_or_the_allowlist() {
    for (path, allowed) in [
        ("prod.tfvars", true),
        ("a/../b=c.tfvars", true),
        ("/vars/x.tfvars", true),
        ("/vars-secret/x", false),
        ("/vars/../etc/passwd", false),
        ("a/../../x", false),
        ("~/x", false),
    ] {
        for flag in ["-var-file", "--var-file"] {
            for args in [strings(&[flag, path]), vec![format!("{flag}={path}")]] {
                assert_eq!(
                    check_var_files(&args, &["/vars"]).is_ok(),
                    allowed,
                    "{args:?}"
                );
            }
        }
    }
}

#[test]
fn any_request_is_safe_and_survives_storage() {
    let words = [
        "-d", "-w", "-p", "--", "-", "a", "..", "../x", "'", "\"", "\\", "é", "-é", "=", "*", "[",
        "rm", "-chdir", "#",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..5000 {
        let mut text = format!("atlantis {} ", random.choice(CommandName::ALL).unwrap());
        for _ in 0..random.usize(..6) {
            text += random.choice(words).unwrap();
            text += random.choice([" ", " ", ""]).unwrap();
        }
        let Some(Ok(request)) = grammar().parse(&text) else {
            continue;
        };
        accepted += 1;
        assert!(!request.extra_args.contains(&"-chdir".to_owned()), "{text}");
        assert!(
            request
                .target
                .dir
                .iter()
                .all(|dir| dir.as_str().split('/').all(|name| name != "..")),
            "{text}"
        );
        assert_eq!(
            serde_json::from_str::<Request>(&serde_json::to_string(&request).unwrap()).unwrap(),
            request
        );
    }
    assert!(accepted > 500);
}
