//! Webhook signatures, as GitHub and Standard Webhooks describe them.

use crate::config::{Millis, Scheme};
use crate::failure::{Code, Result};
use aws_lc_rs::{constant_time, hmac};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::HeaderMap;

pub const ID: &str = "webhook-id";
pub const TIMESTAMP: &str = "webhook-timestamp";
pub const SIGNATURE: &str = "webhook-signature";
/// How far a signed time may be from ours, either way.
const TOLERANCE_SECONDS: u64 = 300;

fn mac(key: &[u8], parts: &[&[u8]]) -> hmac::Tag {
    let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    parts.iter().for_each(|part| context.update(part));
    context.sign()
}

pub fn standard(key: &[u8], id: &str, seconds: &str, body: &[u8]) -> String {
    let tag = mac(key, &[id.as_bytes(), b".", seconds.as_bytes(), b".", body]);
    format!("v1,{}", BASE64_STANDARD.encode(tag))
}

fn github(key: &[u8], body: &[u8]) -> String {
    let hex: String = mac(key, &[body]).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    format!("sha256={hex}")
}

pub fn verify(
    scheme: Scheme,
    key: &[u8],
    headers: &HeaderMap,
    body: &[u8],
    now: Millis,
) -> Result<()> {
    let header = |name: &str| {
        let value = headers.get(name).and_then(|value| value.to_str().ok());
        value.ok_or_else(|| Code::Unauthorized.because(format!("the header `{name}` is missing")))
    };
    let (offered, expected) = match scheme {
        Scheme::Github => (header("x-hub-signature-256")?, github(key, body)),
        Scheme::Standard => {
            let seconds = header(TIMESTAMP)?;
            let skew = seconds.parse().map(|signed: u64| signed.abs_diff(now / 1_000));
            if !skew.is_ok_and(|skew| skew <= TOLERANCE_SECONDS) {
                return Err(Code::Unauthorized.because(format!(
                    "`{TIMESTAMP}` is not within {TOLERANCE_SECONDS} seconds of the daemon's clock"
                )));
            }
            (header(SIGNATURE)?, standard(key, header(ID)?, seconds, body))
        }
    };
    let is_right = |offer: &str| {
        constant_time::verify_slices_are_equal(offer.as_bytes(), expected.as_bytes()).is_ok()
    };
    // A sender that is changing its secret signs with both.
    if offered.split(' ').any(is_right) {
        return Ok(());
    }
    Err(Code::Unauthorized.because("the signature does not match; give both sides one secret"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_match_githubs_example_and_the_standardwebhooks_package() {
        assert_eq!(
            github(b"It's a Secret to Everybody", b"Hello, World!"),
            "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
        );
        let key = BASE64_STANDARD.decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        assert_eq!(
            standard(&key, "msg_1", "1614265330", br#"{"test": 1}"#),
            "v1,pAJ+2CQ3+N6E7H+Tf1Lee1V3d/TMhYQ2KqhOSemiwqA="
        );
    }
}
