//! Whose quota a read spends.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// Their reads wait for a network, and their libraries retry what is throttled. Another provider's read may run a
/// program, or call a server that was never meant for more.
const CLOUDS: [&str; 7] = [
    "aws",
    "awscc",
    "azuread",
    "azurerm",
    "google",
    "google-beta",
    "kubernetes",
];

/// A resource's own identifier within its state, which is MessagePack: the key, a string's header, and the value.
static IDENTIFIERS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    let string = r"(?:[\xa0-\xbf]|\xd9.|\xda..)";
    [
        format!(
            r"\xa3arn{string}arn:(aws[a-z-]*:[a-z0-9-]{{1,40}}:[a-z0-9-]{{0,40}}:[0-9]{{12}}):"
        ),
        format!(r"\xa2id{string}/(subscriptions/[0-9a-f-]{{36}})/"),
        format!(r"\xa2id{string}(projects/[a-z0-9-]{{1,40}})/"),
    ]
    .map(|pattern| Regex::new(&format!("(?s-u){pattern}")).expect("a valid pattern"))
});

pub fn is_cloud(address: &str) -> bool {
    address
        .rsplit('/')
        .next()
        .is_some_and(|name| CLOUDS.contains(&name))
}

/// The account and the service, where the state tells them. Other reads share a name within their project alone.
pub fn name(project: &str, kind: &str, state: &[u8]) -> String {
    let family: Vec<_> = kind.split('_').take(2).collect();
    let [aws, azure, google] = &*IDENTIFIERS;
    let found =
        |pattern: &Regex| Some(String::from_utf8_lossy(&pattern.captures(state)?[1]).into_owned());
    // Azure counts all reads of a subscription together, and Google those of each API.
    found(aws).or_else(|| found(azure)).unwrap_or_else(|| {
        format!(
            "{} {}",
            found(google).as_deref().unwrap_or(project),
            family.join("_")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(pairs: &[(&str, &str)]) -> Vec<u8> {
        let string = |text: &str| match text.len() as u8 {
            short @ ..32 => [&[0xa0 + short], text.as_bytes()].concat(),
            long => [&[0xd9, long], text.as_bytes()].concat(),
        };
        pairs
            .iter()
            .flat_map(|(key, value)| [string(key), string(value)].concat())
            .collect()
    }

    #[test]
    fn a_read_is_named_by_its_own_identifier_or_else_by_its_project() {
        let role = ("access_role_arn", "arn:aws:iam::999999999999:role/other");
        let subscription = "subscriptions/00000000-1111-2222-3333-444444444444";
        let group = format!("/{subscription}/resourceGroups/a");
        for (kind, pairs, expected) in [
            (
                "aws_subnet",
                vec![role, ("arn", "arn:aws:ec2:eu-west-1:111122223333:subnet/a")],
                "aws:ec2:eu-west-1:111122223333",
            ),
            (
                "aws_s3_bucket",
                vec![role, ("arn", "arn:aws:s3:::a")],
                "own aws_s3",
            ),
            (
                "azurerm_resource_group",
                vec![("id", &*group)],
                subscription,
            ),
            (
                "google_compute_network",
                vec![("id", "projects/shop/global/networks/a")],
                "projects/shop google_compute",
            ),
            (
                "kubernetes_secret",
                vec![("id", "default/a")],
                "own kubernetes_secret",
            ),
        ] {
            assert_eq!(name("own", kind, &state(&pairs)), expected);
        }
    }
}
