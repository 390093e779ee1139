use super::*;

fn version(text: &str) -> Version {
    parse_version(text).unwrap()
}

fn core(text: &str) -> Constraints {
    text.parse().unwrap()
}

#[test]
fn versions_may_be_partial_or_prefixed() {
    for (text, expected) in [
        ("v1.5.7", "1.5.7"),
        ("1.10", "1.10.0"),
        (" 1\r\n", "1.0.0"),
        ("1.6.0-beta1", "1.6.0-beta1"),
        ("1.6.0rc1+build.5", "1.6.0-rc1"),
    ] {
        assert_eq!(version(text).to_string(), expected);
    }
    for text in [
        "",
        "v",
        "latest",
        "1.",
        "1..2",
        "1.x",
        "1.2.3.4",
        "1.2.3-",
        "1.2.3+",
        "1.2.3/../x",
        "1 2",
        "~> 1",
    ] {
        assert_eq!(
            parse_version(text),
            Err(VersionError::Version(text.to_owned()))
        );
    }
}

#[test]
fn the_pessimistic_operator_frees_the_last_number_written() {
    assert!(
        core("~> 1.5.2").allows(&version("1.5.9")) && !core("~> 1.5.2").allows(&version("1.6.0"))
    );
    assert!(core("~> 1.5").allows(&version("1.15.0")) && !core("~> 1.5").allows(&version("2.0.0")));
    assert!(core("~> 1").allows(&version("2.0.0")));
    assert!(
        !Constraints::for_provider("~> 1")
            .unwrap()
            .allows(&version("2.0.0"))
    );
}

#[test]
fn a_prerelease_must_be_named() {
    let beta = version("1.6.0-beta1");
    assert!(
        !core(">= 1.5").allows(&beta)
            && !core("!= 1.0").allows(&beta)
            && !Constraints::default().allows(&beta)
    );
    assert!(Constraints::all([&core(">= 1.5"), &core("1.6.0-beta1")]).allows(&beta));
}

#[test]
fn mistakes_are_refused() {
    for text in [
        "",
        ">=",
        "^1.5",
        "=> 1",
        "== 1",
        "1.5.*",
        ">= 1 < 2",
        ">= 1,",
        "~ 1.5",
        "~> 18446744073709551615.0",
    ] {
        assert_eq!(
            text.parse::<Constraints>(),
            Err(VersionError::Constraint(text.to_owned()))
        );
    }
    assert!(Constraints::for_provider(">= v1.0").is_err());
}

#[test]
fn constraints_can_hold_exactly_when_some_version_meets_them() {
    let mut rng = fastrand::Rng::with_seed(1);
    let grid: Vec<_> = (0..5 * 5 * 9)
        .map(|n| Version::new(n / 45, n / 9 % 5, n % 9))
        .collect();
    for _ in 0..2000 {
        let parts: Vec<_> = (0..rng.usize(1..5))
            .map(|_| {
                let numbers: Vec<_> = (0..rng.usize(1..4))
                    .map(|_| rng.u8(0..3).to_string())
                    .collect();
                core(&format!(
                    "{} {}",
                    rng.choice(["", "!=", ">", ">=", "<", "<=", "~>"]).unwrap(),
                    numbers.join(".")
                ))
            })
            .collect();
        let first = grid
            .iter()
            .find(|version| parts.iter().all(|part| part.allows(version)));
        assert_eq!(
            Constraints::all(&parts).lowest().as_ref(),
            first,
            "{parts:?}"
        );
        assert_eq!(
            can_all_hold(&parts.iter().collect::<Vec<_>>()),
            first.is_some()
        );
    }
}
