//! The way to the code host: through a proxy, and to a server whose certificate is its own authority.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    sync::mpsc,
    thread,
};

use landfall_testbed::hub::Hub;

use crate::{check::command, harness::*};

/// Tunnels every connection to the stand-in, and reports the head of each request.
fn proxy(world: &Scene) -> Result<(String, mpsc::Receiver<String>)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = format!("me:pw@{}", listener.local_addr()?);
    let hub = world.hub.hostname.replace("localhost", "127.0.0.1");
    let (heads, received) = mpsc::channel();
    let tunnel = move |mut client: TcpStream| -> io::Result<()> {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let _ = heads.send(
            lines
                .take_while(|line| !line.is_empty())
                .collect::<Vec<_>>()
                .join("\n"),
        );
        let server = TcpStream::connect(&hub)?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
            thread::spawn(move || io::copy(&mut from, &mut to));
        }
        Ok(())
    };
    thread::spawn(move || listener.incoming().flatten().try_for_each(tunnel));
    Ok((address, received))
}

#[test]
fn the_api_and_git_go_through_the_proxy_unless_the_host_is_excepted() -> Result<()> {
    let world = Scene::new()?;
    let (address, heads) = proxy(&world)?;
    // Plain `localhost` is never proxied.
    let host = format!("hub.{}", world.hub.hostname);
    world.hub.state().site = format!("https://{host}");
    let launch = world
        .server()
        .flag("gh-hostname", &host)
        .flag("repo-allowlist", "hub.localhost/acme/*");
    launch
        .env("HTTPS_PROXY", &address)
        .env("NO_PROXY", "hub.localhost:1")
        .start()?;
    assert_says(
        &world.open([world.main_tf("dns", "new")])?.news()?,
        ["1 to add"],
    );
    let seen: Vec<_> = heads.try_iter().map(|head| head.to_lowercase()).collect();
    assert!(
        seen.iter()
            .all(|head| head.starts_with(&format!("connect {host}"))),
        "{seen:?}"
    );
    // Git gives its password only when the proxy asks.
    assert_says(
        &seen.join("\n"),
        [
            "user-agent: landfall/",
            "user-agent: git/",
            "proxy-authorization: basic",
        ],
    );

    heads.try_iter().for_each(drop);
    assert!(
        command(&world)
            .arg("check")
            .env("HTTPS_PROXY", &address)
            .output()?
            .status
            .success()
    );
    assert_eq!(heads.try_iter().count(), 0);
    Ok(())
}

#[test]
fn a_self_signed_certificate_is_accepted_once_it_is_trusted() -> Result<()> {
    let world = Scene::new()?;
    let hub = Hub::start_self_signed()?;
    let file = world.scratch("self-signed.pem");
    fs::write(&file, &hub.authority)?;
    let mut check = command(&world);
    check
        .arg("check")
        .env("ATLANTIS_GH_HOSTNAME", &hub.hostname);
    assert_says(
        &String::from_utf8(check.output()?.stdout)?,
        ["error  GitHub", "certificate"],
    );
    assert_says(
        &String::from_utf8(check.env("SSL_CERT_FILE", file).output()?.stdout)?,
        ["signed in as"],
    );
    Ok(())
}
