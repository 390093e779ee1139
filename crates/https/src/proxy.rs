//! The proxy variables, as Go's programs read them. The HTTP library's own reading knows neither ports nor `*.` in
//! `NO_PROXY`, lets an empty variable hide its lower-case twin, and sends loopback through the proxy.

use std::net::IpAddr;

use ipnet::IpNet;
use reqwest::Url;

pub struct Proxies {
    http: Option<Url>,
    https: Option<Url>,
    exceptions: Vec<Exception>,
}

/// One entry of `NO_PROXY`.
struct Exception {
    hosts: Hosts,
    port: Option<u16>,
}

enum Hosts {
    All,
    Network(IpNet),
    Domain(String),
    /// Those below a domain, and not itself.
    Below(String),
}

impl Proxies {
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let value = |name: &str| {
            let names = [name.to_owned(), name.to_lowercase()];
            names
                .iter()
                .filter_map(|name| variable(name))
                .find(|value| !value.is_empty())
        };
        let proxy = |name| {
            let address = value(name)?;
            let scheme = if address.contains("://") {
                ""
            } else {
                "http://"
            };
            Url::parse(&format!("{scheme}{address}")).ok()
        };
        let exceptions = value("NO_PROXY").unwrap_or_default().to_lowercase();
        Self {
            http: proxy("HTTP_PROXY"),
            https: proxy("HTTPS_PROXY"),
            exceptions: exceptions
                .split(',')
                .filter_map(|entry| Exception::parse(entry.trim()))
                .collect(),
        }
    }

    pub fn of(&self, url: &Url) -> Option<Url> {
        let host = url.host_str()?.trim_matches(['[', ']']);
        let address = host.parse::<IpAddr>().ok().map(|it| it.to_canonical());
        let is_below = |domain: &str| {
            host.strip_suffix(domain)
                .is_some_and(|rest| rest.ends_with('.'))
        };
        let covers = |exception: &Exception| {
            let has_host = match (&exception.hosts, address) {
                (Hosts::All, _) => true,
                (Hosts::Network(network), Some(address)) => network.contains(&address),
                (Hosts::Domain(domain), None) => host == domain || is_below(domain),
                (Hosts::Below(domain), None) => is_below(domain),
                _ => false,
            };
            has_host && (exception.port.is_none() || exception.port == url.port_or_known_default())
        };
        if host == "localhost"
            || address.is_some_and(|it| it.is_loopback())
            || self.exceptions.iter().any(covers)
        {
            return None;
        }
        if url.scheme() == "https" {
            &self.https
        } else {
            &self.http
        }
        .clone()
    }
}

impl Exception {
    fn parse(entry: &str) -> Option<Self> {
        let (host, port) = match entry.rsplit_once(':') {
            // The colons of a bare IPv6 address start no port.
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                (host.trim_matches(['[', ']']), Some(port.parse().ok()?))
            }
            _ => (entry, None),
        };
        let hosts = if host.is_empty() {
            return None;
        } else if entry == "*" {
            Hosts::All
        } else if let Ok(network) = host.parse().or(host.parse::<IpAddr>().map(IpNet::from)) {
            Hosts::Network(network)
        } else if let Some(domain) = host.strip_prefix("*.").or(host.strip_prefix('.')) {
            Hosts::Below(domain.to_owned())
        } else {
            Hosts::Domain(host.to_owned())
        };
        Some(Self { hosts, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_of(url: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| {
            variables
                .iter()
                .find(|it| it.0 == name)
                .map(|it| it.1.to_owned())
        };
        Proxies::read(variable)
            .of(&url.parse().unwrap())
            .map(String::from)
    }

    fn goes_direct(host: &str, no_proxy: &str) -> bool {
        proxy_of(
            &format!("https://{host}"),
            &[("HTTPS_PROXY", "proxy:1"), ("NO_PROXY", no_proxy)],
        )
        .is_none()
    }

    #[test]
    fn each_scheme_has_its_variable_and_an_empty_one_does_not_count() {
        let variables = [
            ("HTTPS_PROXY", ""),
            ("https_proxy", "me:pw@proxy:3128"),
            ("ALL_PROXY", "other:1"),
        ];
        assert_eq!(
            proxy_of("https://a.test", &variables).unwrap(),
            "http://me:pw@proxy:3128/"
        );
        assert_eq!(proxy_of("http://a.test", &variables), None);
    }

    #[test]
    fn exceptions() {
        for (no_proxy, direct, proxied) in [
            ("", "localhost 127.0.0.2:8 [::1]", "a.test a.localhost"),
            ("x, A.Test ,", "a.test b.a.test:8", "ba.test"),
            (".a.test", "b.a.test", "a.test"),
            ("*.a.test", "c.b.a.test", "a.test"),
            ("a.test:443", "a.test", "a.test:8443"),
            ("10.0.0.0/8,fd00::/8", "10.1.2.3 [fd00::1]", "11.0.0.1"),
            (
                "10.0.0.1:8,[fd00::1]:8,fd00::2",
                "10.0.0.1:8 [fd00::1]:8 [fd00::2]",
                "10.0.0.1 [fd00::1]",
            ),
            ("0.1,:443,a.test:x", "", "10.0.0.1 a.test"),
            ("x,*", "a.test 10.0.0.1", ""),
        ] {
            for (hosts, expected) in [(direct, true), (proxied, false)] {
                for host in hosts.split_whitespace() {
                    assert_eq!(
                        goes_direct(host, no_proxy),
                        expected,
                        "{host} under {no_proxy}"
                    );
                }
            }
        }
    }

    #[test]
    fn no_entry_spoils_another_or_covers_a_name_that_it_lacks() {
        let mut random = fastrand::Rng::with_seed(1);
        let signs: Vec<_> = "[]:./,0fé ".chars().collect();
        for _ in 0..5000 {
            let junk: String = (0..random.usize(..9))
                .map(|_| signs[random.usize(..signs.len())])
                .collect();
            let list = format!("{junk},a.test");
            assert!(
                goes_direct("a.test", &list) && !goes_direct("b.test", &list),
                "{list}"
            );
        }
    }
}
