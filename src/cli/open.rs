//! `lattice open`. Other users can read a process's arguments, so the browser is given a file that
//! only its owner can read, which leads on to a link that works once.

use super::client::url;
use super::folder::Folder;
use super::remote::Server;
use super::{Exit, note, print};
use crate::dashboard::TICKETS_PATH;
use crate::failure::Code;
use crate::web;
use anyhow::{Context, Result, bail};
use reqwest::{Method, Response};
use serde_json::json;
use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

const ADDRESS: &str = "address";

#[derive(clap::Args)]
pub struct Open {
    /// Start no browser, and print a link that signs one in
    #[arg(long)]
    print: bool,
}

/// The daemon says where it listens.
pub fn announce(folder: &Folder, mut address: SocketAddr) -> Result<()> {
    if address.ip().is_unspecified() {
        let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
        address.set_ip(if address.is_ipv4() { v4 } else { v6 });
    }
    write_private(&folder.data, ADDRESS, &format!("http://{address}")).map(drop)
}

fn write_private(folder: &Path, name: &str, text: &str) -> Result<PathBuf> {
    let path = folder.join(name);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

pub async fn open(
    folder: &Folder,
    server: Option<Server>,
    args: &Open,
    json: bool,
) -> Result<Exit> {
    let mut server = server.map_or_else(|| own_daemon(folder), Ok)?;
    let route = url(&TICKETS_PATH.split('/').skip(1).collect::<Vec<_>>());
    let issued: Issued =
        server.exchange(Method::POST, route, |request| request, Response::json).await?;
    let (address, mut link) = (server.address.to_string(), server.address);
    link.set_fragment(Some(&format!("/sign-in/{}", issued.ticket.simple())));
    let link = link.to_string();
    if json {
        print(&json!({"address": address, "link": link}).to_string());
    } else if !args.print && browse(folder, &link)? {
        print(&address);
        note("opened in your browser; if it is not signed in, use `lattice open --print`");
    } else {
        print(&link);
        note("this link signs one browser in, within five minutes");
    }
    Ok(Exit::Done)
}

#[derive(serde::Deserialize)]
struct Issued {
    ticket: uuid::Uuid,
}

fn own_daemon(folder: &Folder) -> Result<Server> {
    let address = std::fs::read_to_string(folder.data.join(ADDRESS)).ok();
    let Some(address) = address.filter(|_| folder.has_daemon().is_ok_and(|has| has)) else {
        bail!(Code::Unavailable.because(format!(
            "no daemon is serving {}; start one with `lattice serve`",
            folder.project.display()
        )));
    };
    Ok(Server::new(address.parse()?, folder.token()?, web::plain().no_proxy().build()?))
}

/// Whether a browser was started.
fn browse(folder: &Folder, link: &str) -> Result<bool> {
    let setting = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let has_screen =
        cfg!(target_os = "macos") || setting("DISPLAY").or(setting("WAYLAND_DISPLAY")).is_some();
    let browser = setting("BROWSER");
    if browser.is_none() && !has_screen {
        return Ok(false);
    }
    let page = format!(
        r#"<!doctype html><title>Lattice</title><meta http-equiv="refresh" content="0;url={link}">"#
    );
    // With --server there may be no data folder.
    let home = if folder.data.is_dir() { folder.data.clone() } else { std::env::temp_dir() };
    let name = format!("open-{}.html", rustix::process::getuid().as_raw());
    let page = write_private(&home, &name, &page)?;
    Ok(match browser {
        Some(browser) => open::with_detached(page, browser).is_ok(),
        None => open::that_detached_with_timeout(page, Duration::from_secs(2)).is_ok(),
    })
}
