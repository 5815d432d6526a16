//! The `http_fetch` tool. A model chooses its address, so it must not reach into the private network.

use super::refuse;
use crate::config::{Duration, Egress, address_in};
use crate::failure::Result;
use crate::text::excerpt;
use crate::web;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, Response, Url};
use std::net::IpAddr;
use std::sync::LazyLock;

const MOST_REDIRECTS: usize = 10;
const LARGEST_PAGE: usize = 8 << 20;
const NOT_PUBLIC: &str = "is not a public address; to reach it, list it under `egress.allow`";

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 168, ..]
                | [192, 0, 0, _]
                | [198, 18 | 19, ..]
        ),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 carry an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(IpAddr::V4((u32::from(high) << 16 | u32::from(low)).into()))
            }
            // So does Teredo, obscured.
            [0x2001, 0, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

/// The connection goes to the very addresses that were checked, so a name cannot change its answer.
struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            if !addresses.iter().all(|address| is_public(address.ip())) {
                return Err(format!("{} {NOT_PUBLIC}", name.as_str()).into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

fn client(url: &Url, egress: &Egress) -> Result<&'static Client> {
    // A proxy would look the name up itself, unchecked.
    static GUARDED: LazyLock<Result<Client>> =
        LazyLock::new(|| web::build(web::secure().no_proxy().dns_resolver(PublicOnly)));
    if !matches!(url.scheme(), "http" | "https") {
        return Err(refuse("only http and https addresses can be fetched"));
    }
    egress.check(url)?;
    match address_in(url) {
        _ if egress.lists(url) => web::client(url, egress),
        Some(address) if !is_public(address) => Err(refuse(format!("{address} {NOT_PUBLIC}"))),
        _ => GUARDED.as_ref().map_err(Clone::clone),
    }
}

pub(super) async fn call(address: &str, timeout: Duration, egress: &Egress) -> Result<String> {
    let mut url = Url::parse(address.trim()).map_err(|error| {
        refuse(format!("`{}` is not a whole address: {error}", excerpt(address, 200)))
    })?;
    for _ in 0..=MOST_REDIRECTS {
        let request = client(&url, egress)?.get(url.clone()).timeout(timeout.into());
        let response = request.send().await.map_err(|error| refuse(web::describe(error)))?;
        let next =
            response.headers().get("location").and_then(|next| url.join(next.to_str().ok()?).ok());
        match next.filter(|_| response.status().is_redirection()) {
            Some(next) => url = next,
            None => return read(response).await,
        }
    }
    Err(refuse(format!("the page redirects more than {MOST_REDIRECTS} times")))
}

async fn read(response: Response) -> Result<String> {
    let kind = response
        .headers()
        .get("content-type")
        .and_then(|kind| kind.to_str().ok())
        .unwrap_or("text/plain")
        .to_lowercase();
    let status = response.status();
    if !["text/", "json", "xml", "javascript", "yaml"].iter().any(|textual| kind.contains(textual))
    {
        return Err(refuse(format!("HTTP {status}: the page is {}, not text", excerpt(&kind, 80))));
    }
    let body = web::read(response, LARGEST_PAGE).await.map_err(refuse)?;
    let charset = kind.split_once("charset=").and_then(|(_, label)| {
        encoding_rs::Encoding::for_label(
            label.split(';').next()?.trim_matches(['"', ' ']).as_bytes(),
        )
    });
    let convert = move || {
        let text = charset.unwrap_or(encoding_rs::UTF_8).decode(&body).0;
        if !kind.contains("html") {
            return Ok(text.into_owned());
        }
        let plain =
            html2text::config::plain().raw_mode(true).allow_width_overflow().no_link_wrapping();
        plain
            .string_from_read(text.as_bytes(), 2_000)
            .map_err(|error| refuse(format!("the page cannot be read: {error}")))
    };
    let text = super::blocking(convert).await?;
    if status.is_success() { Ok(text) } else { Err(refuse(format!("HTTP {status}: {text}"))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_pass_however_they_are_written() {
        let judge = |host: &str| {
            is_public(address_in(&format!("http://{host}/").parse().unwrap()).unwrap())
        };
        for host in [
            "127.0.0.1",
            "127.1",
            "2130706433",
            "0x7f.0.0.1",
            "0177.0.0.1",
            "0.0.0.0",
            "10.1.2.3",
            "172.16.0.1",
            "172.31.255.255",
            "192.168.1.1",
            "169.254.1.1",
            "100.64.0.1",
            "224.0.0.1",
            "255.255.255.255",
            "[::1]",
            "[::]",
            "[::ffff:10.0.0.1]",
            "[::10.0.0.1]",
            "[fe80::1]",
            "[fd00::1]",
            "[ff02::1]",
            "[64:ff9b::a00:1]",
            "[2002:a00:1::]",
        ] {
            assert!(!judge(host), "{host}");
        }
        for host in [
            "203.0.113.7",
            "172.32.0.1",
            "100.128.0.1",
            "[2001:db8::1]",
            "[::ffff:203.0.113.7]",
            "[64:ff9b::cb00:7107]",
        ] {
            assert!(judge(host), "{host}");
        }
    }
}
