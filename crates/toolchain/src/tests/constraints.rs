//! The constraint rules, compared with real binaries. One process judges hundreds of constraints.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use fastrand::Rng;
use landfall_core::version::{Constraints, Version, parse_version};
use regex::Regex;
use tempfile::TempDir;

use super::program;
use crate::site::platform;

/// Numbers stay close to the version's own, where the rules decide something.
fn constraint_near(version: &Version, may_prefix: bool, rng: &mut Rng) -> String {
    let condition = |rng: &mut Rng| {
        let numbers = [version.major, version.minor, version.patch]
            .into_iter()
            .take(rng.usize(1..4));
        let numbers = numbers.map(|number| {
            number
                .saturating_add_signed(rng.choice([-1, 0, 0, 0, 1]).unwrap())
                .to_string()
        });
        let numbers = numbers.collect::<Vec<_>>().join(".");
        let operator = rng
            .choice(["", "=", "!=", ">", ">=", "<", "<=", "~>", "~>", "~>"])
            .unwrap();
        let gap = if operator.is_empty() || rng.bool() {
            ""
        } else {
            " "
        };
        format!(
            "{operator}{gap}{}{numbers}",
            if may_prefix && rng.u8(..5) == 0 {
                "v"
            } else {
                ""
            }
        )
    };
    (0..rng.choice([1, 1, 2, 3]).unwrap())
        .map(|_| condition(rng))
        .collect::<Vec<_>>()
        .join(", ")
}

fn output_of(name: &str, args: &[&str], dir: &Path) -> String {
    let output = Command::new(program(name))
        .args(args)
        .current_dir(dir)
        .env("CHECKPOINT_DISABLE", "1")
        .output()
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn required_version_agrees_with_real_binaries() {
    let mut rng = Rng::with_seed(4);
    let place = Regex::new(r"on main\.tf line (\d+)").unwrap();
    for name in ["terraform", "terraform1.5.7", "terraform0.13.7", "tofu"] {
        let dir = TempDir::new().unwrap();
        let version = parse_version(
            output_of(name, &["version"], dir.path())
                .split_whitespace()
                .nth(1)
                .unwrap(),
        )
        .unwrap();
        let cases: Vec<_> = (0..300)
            .map(|_| constraint_near(&version, true, &mut rng))
            .collect();
        let blocks: String = cases
            .iter()
            .map(|text| format!("terraform {{ required_version = {text:?} }}\n"))
            .collect();
        fs::write(dir.path().join("main.tf"), blocks).unwrap();

        let output = output_of(name, &["init", "-no-color"], dir.path());

        let refused: BTreeSet<usize> = place
            .captures_iter(&output)
            .map(|found| found[1].parse().unwrap())
            .collect();
        assert!((50..250).contains(&refused.len()), "{output}");
        for (index, text) in cases.iter().enumerate() {
            let allowed = text.parse::<Constraints>().unwrap().allows(&version);
            assert_eq!(
                allowed,
                !refused.contains(&(index + 1)),
                "{text:?} with {name} {version}"
            );
        }
    }
}

#[test]
fn provider_constraints_agree_with_real_binaries() {
    let mut rng = Rng::with_seed(5);
    let version = Version::new(2, 3, 4);
    for name in ["terraform", "tofu"] {
        let dir = TempDir::new().unwrap();
        let cases: Vec<_> = (0..200)
            .map(|_| constraint_near(&version, false, &mut rng))
            .collect();
        let mut entries = String::new();
        for (index, text) in cases.iter().enumerate() {
            entries += &format!(
                "p{index} = {{ source = \"example.com/a/p{index}\", version = {text:?} }}\n"
            );
            let package = dir.path().join(format!(
                "mirror/example.com/a/p{index}/{version}/{}",
                platform()
            ));
            fs::create_dir_all(&package).unwrap();
            fs::write(package.join(format!("terraform-provider-p{index}")), "").unwrap();
        }
        fs::write(
            dir.path().join("main.tf"),
            format!("terraform {{\nrequired_providers {{\n{entries}}}\n}}\n"),
        )
        .unwrap();

        let output = output_of(
            name,
            &["init", "-no-color", "-plugin-dir=mirror"],
            dir.path(),
        );

        for (index, text) in cases.iter().enumerate() {
            let installed = output.contains(&format!("Installed example.com/a/p{index} v"));
            assert_eq!(
                Constraints::for_provider(text).unwrap().allows(&version),
                installed,
                "{text:?} with {name}"
            );
        }
    }
}
